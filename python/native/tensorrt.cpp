// What pumice.tensorrt has in common with TensorRT's C++ API.
#include "open_model.h"
#include "pumice/calibrate.h"
#include "shared_engine.h"
#include "tensorrt/shared/dla_fallback.h"
#include "tensorrt/shared/program_gpu.h"
#include "tensorrt/shared/translation.h"

namespace pumice::python {
namespace {

/// As keywords of pumice.build().
nb::dict keywords_for(bool int8, bool fp16, bool bf16, bool tf32, bool sparse_weights, int level,
                      std::optional<int> gpu) {
  const BuildOptions options = tensorrt::options_for({int8, fp16, bf16, tf32, sparse_weights, level}, gpu);
  nb::dict keywords;
  keywords["device"] = std::string(name_of(options.device));
  keywords["gpu"] = options.gpu;
  keywords["precision"] = std::string(name_of(options.precision));
  keywords["sparsity"] = std::string(name_of(options.sparsity));
  keywords["tune"] = options.tune;
  keywords["candidates"] = options.candidates;
  return keywords;
}

/// `opened` is the same model, under the build's options.
std::map<std::string, std::string> precisions_of_layers(
    const nb::bytes& contents, OpenModel& opened, const std::map<std::string, std::vector<int>>& asked) {
  tensorrt::LayerTypes types;
  for (const auto& [node, numbers] : asked)
    for (const int number : numbers) types[node].push_back(static_cast<nvinfer1::DataType>(number));
  Model model(Bytes::copy_of(contents.data(), contents.size()), {}, opened.path);
  const LongCall call;
  std::map<std::string, std::string> named;
  for (const LayerPrecision& each : tensorrt::layer_precisions(model, opened.model.options(), types))
    named[each.pattern] = name_of(each.precision);
  return named;
}

std::vector<std::pair<bool, std::string>> dla_fallback_lines(const SharedEngine& planned,
                                                             bool allows_fallback, bool has_gpu) {
  std::vector<std::pair<bool, std::string>> lines;
  for (const auto& [is_warning, text] :
       tensorrt::fall_back_from_dla(planned.engine(), allows_fallback, has_gpu ? Device::Cuda : Device::Cpu))
    lines.emplace_back(is_warning, text);
  return lines;
}

}  // namespace

void bind_tensorrt(nb::module_& module) {
  module.def("current_gpu", &tensorrt::current_gpu);
  module.def(
      "wait_if_own_context",
      [](int gpu, std::uintptr_t stream) {
        return tensorrt::wait_if_own_context(gpu, reinterpret_cast<void*>(stream));
      },
      nb::call_guard<nb::gil_scoped_release>());
  module.def("own_context_notice", [] { return std::string(tensorrt::kOwnContextNotice); });
  module.def("needs_wider_engine", [](const std::string& id) { return tensorrt::needs_wider_engine(id); });
  module.def("tensorrt_keywords", &keywords_for, nb::arg("int8"), nb::arg("fp16"), nb::arg("bf16"),
             nb::arg("tf32"), nb::arg("sparse_weights"), nb::arg("level"), nb::arg("gpu").none());
  module.def("layer_precisions", &precisions_of_layers);
  module.def("layer_type_of",
             [](const std::string& op_type) { return static_cast<int>(tensorrt::layer_type_of(op_type)); });
  module.def("fall_back_from_dla", &dla_fallback_lines);
  module.def("parse_calibration_cache", [](const nb::bytes& text, const std::string& origin) {
    return parse_calibration_cache({text.c_str(), text.size()}, origin);
  });
}

}  // namespace pumice::python
