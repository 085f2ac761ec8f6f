// From a model to an engine, or to its scales.
#include "pumice/model.h"
#include "api/option_text.h"
#include "arrays.h"
#include "base/errors.h"
#include "cli/terminal.h"
#include "compress/calibration.h"
#include "io/input_file.h"
#include "io/sample_set.h"
#include "open_model.h"
#include "passes/precision/precision.h"
#include "shared_engine.h"
#include "targets/dla/profiles/profile.h"

namespace pumice::python {
namespace {

/// `Make` is the member of ModelState that gives the engine.
template <auto Make, class... Arguments>
SharedEngine* shared_engine(OpenModel& self, Arguments... arguments) {
  const SourceScope scope(self.sources);
  return new SharedEngine((self.model.*Make)(arguments...), self.model.options().gpu);
}

/// Nothing if `source` is a path.
std::optional<Bytes> contents_of(nb::handle source) {
  if (!nb::isinstance<nb::bytes>(source)) return std::nullopt;
  const auto contents = nb::borrow<nb::bytes>(source);
  return Bytes::copy_of(contents.data(), contents.size());
}

/// Bytes may say which file they came from, beside which their external data lies.
std::string path_of_source(nb::handle source) {
  return nb::cast<std::string>(nb::isinstance<nb::bytes>(source) ? nb::getattr(source, "path", nb::str(""))
                                                                 : source);
}

void open_model(OpenModel* self, nb::handle source, Request request, nb::handle listener) {
  const std::optional<Bytes> contents = contents_of(source);
  const std::string path = path_of_source(source);
  request.options.progress = progress_to(listener);
  request.options.notice = cli::print_notice;
  const LongCall call;
  const SourceScope scope;
  new (self) OpenModel(path, contents ? ModelState(*contents, path, std::move(request))
                                      : ModelState(path, std::move(request)));
}

nb::list describe_declared(const std::vector<DeclaredTensor>& tensors) {
  nb::list described;
  for (const DeclaredTensor& tensor : tensors) {
    described.append(nb::make_tuple(tensor.name, std::string(name_of(tensor.type)),
                                    tensor.has_rank ? std::optional(tensor.shape) : std::nullopt,
                                    tensor.decides_shapes));
  }
  return described;
}

nb::tuple describe_model(nb::handle source) {
  const std::optional<Bytes> contents = contents_of(source);
  const Model model = contents ? Model(*contents, {}, path_of_source(source)) : Model(path_of_source(source));
  nb::list nodes;
  for (const NodeInfo& node : model.nodes())
    nodes.append(nb::make_tuple(node.name, node.op_type, node.domain, node.inputs, node.outputs));
  return nb::make_tuple(model.is_engine(), describe_declared(model.inputs()),
                        describe_declared(model.outputs()), nodes, model.metadata());
}

nb::list describe_slots(const OpenModel& self) {
  nb::list described;
  for (const io::InputSlot& slot : self.model.inputs()) {
    described.append(nb::make_tuple(slot.name, std::string(name_of(slot.type)),
                                    slot.has_rank ? std::optional(slot.shape) : std::nullopt));
  }
  return described;
}

std::vector<std::string> deciding_inputs(const OpenModel& self) {
  std::vector<std::string> names;
  for (const io::InputSlot& slot : self.model.inputs()) {
    if (slot.decides_shapes) names.push_back(slot.name);
  }
  return names;
}

void fix_values(OpenModel& self, const nb::dict& values) {
  for (auto& [name, value] : copied_tensors(values)) self.model.options().values[name] = value;
}

void set_scales(OpenModel& self, const TensorNumbers& scales) {
  if (!takes_scales(self.model.options()))
    bad_input("usage", "calib is given, but nothing is to run in INT8 or FP8", "add precision=\"int8\"");
  self.model.options().calib = scales;
}

std::pair<TensorNumbers, std::string> calibrate_model(OpenModel& self,
                                                      const std::optional<GivenSamples>& given,
                                                      const std::string& method, double percentile) {
  // It refuses a misspelt target.
  dla::profile_of({.target = self.model.options().target});
  const Calibration calibration =
      calibrate(source_of(self.model.onnx()), self.samples(given),
                {parse_calibration_method(method), percentile}, self.model.options());
  return {calibration.scales, calibration_cache_text(calibration)};
}

nb::dict external_data(OpenModel& self) {
  nb::dict by_location;
  if (self.model.is_engine()) return by_location;
  for (const auto& [location, data] : self.model.onnx().external)
    by_location[nb::cast(location)] = nb::bytes(data.data(), data.size());
  return by_location;
}

nb::object read_input(const std::string& path, const std::string& name, const std::string& type,
                      const std::optional<Ints>& shape, const Request& request,
                      const std::string& frame_format) {
  const io::InputSlot slot{
      .name = name, .type = type_named(type), .shape = shape.value_or(Ints()), .has_rank = shape.has_value()};
  io::Preprocessing preprocessing = preprocessing_from(request.image);
  preprocessing.frames = io::frame_format_named(frame_format);
  Tensor tensor;
  {
    const nb::gil_scoped_release released;
    tensor = io::read_input_file(path, slot, preprocessing);
  }
  return to_numpy(tensor);
}

}  // namespace

void bind_model(nb::module_& module) {
  nb::class_<OpenModel>(module, "Model")
      .def("__init__", &open_model, nb::arg(), nb::arg(), nb::arg().none(), nb::keep_alive<1, 4>())
      .def("inputs", &describe_slots)
      .def("deciding_inputs", &deciding_inputs)
      .def("is_engine", [](const OpenModel& self) { return self.model.is_engine(); })
      .def("external_data", &external_data)
      .def("sources", [](const OpenModel& self) { return self.sources; })
      .def("fix_values", &fix_values)
      .def("set_scales", &set_scales)
      .def("set_ranges",
           [](OpenModel& self, const TensorNumbers& ranges) { self.model.options().ranges = ranges; })
      .def("scales_and_ranges",
           [](OpenModel& self) { return std::pair(self.model.options().calib, self.model.options().ranges); })
      .def("shapes", [](OpenModel& self) { return self.model.options().shapes; })
      .def("specialise",
           [](OpenModel& self, const nb::dict& inputs) { self.model.specialise(copied_tensors(inputs)); })
      .def(
          "learn",
          [](OpenModel& self, const std::optional<GivenSamples>& given) {
            self.model.learn_from(self.samples(given));
          },
          nb::arg().none(), Interruptible())
      .def("calibrate", &calibrate_model, nb::arg().none(), nb::arg(), nb::arg(), Interruptible())
      .def("build", &shared_engine<&ModelState::build_anew>, Interruptible())
      .def("current", &shared_engine<&ModelState::current>, Interruptible())
      .def("ready", &shared_engine<&ModelState::ready>, Interruptible())
      .def("to_explain", &shared_engine<&ModelState::to_explain, bool>, Interruptible());

  module.def("read_model", &describe_model);
  module.def("read_input", &read_input, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg(),
             nb::arg("frame_format") = "");
  module.def(
      "sample_files", [](const std::string& folder) { return io::SampleSet(folder, {}, {}).files(); },
      Interruptible());
}

}  // namespace pumice::python
