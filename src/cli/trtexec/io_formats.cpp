#include "cli/trtexec/io_formats.h"

#include <algorithm>

#include "api/option_text.h"
#include "cli/trtexec/log.h"
#include "onnx/inputs.h"

namespace pumice::trtexec {
namespace {

class FormatReader {
 public:
  FormatReader(const Arguments& arguments, const std::string& flag, cli::BuildFlags& flags)
      : arguments_(arguments),
        entries_(split_list(arguments.text(flag), ',')),
        flag_("--" + flag),
        flags_(flags) {}

  /// One entry stands for all the tensors.
  void read(const std::vector<const onnx::Declaration*>& ports) {
    if (entries_.size() > 1 && entries_.size() != ports.size())
      bad_input("usage",
                fmt::format("{} has {} entries, and the model has {} such tensors", flag_, entries_.size(),
                            ports.size()),
                "give one entry for all, or one for each in the model's order");
    for (std::size_t i = 0; i < ports.size() && !entries_.empty(); ++i) {
      const std::string& entry = entries_[i % entries_.size()];
      const std::size_t colon = entry.find(':');
      if (colon != std::string::npos) read_type(entry.substr(0, colon), *ports[i]);
      read_layout(split_list(entry.substr(colon + 1), '+'), *ports[i]);
    }
  }

 private:
  void read_type(const std::string& text, const onnx::Declaration& port) {
    DataType type{};
    parse_option(flag_, text, type);
    const DataType own = port.element != 0 ? onnx::declared_element(port, "tensor") : DataType::Float32;
    if (is_float(type) == is_float(own) || (type == DataType::UInt8 && is_input())) {
      flags_.set("io_types", port.name + '=' + text, flag_);
    } else {
      keep_own(port, fmt::format("stays {}, and is not {}", name_of(own), text));
    }
  }

  /// The first of the formats that Pumice has counts.
  void read_layout(const std::vector<std::string>& formats, const onnx::Declaration& port) {
    constexpr std::string_view kVectorised =
        " chw2 chw4 chw16 chw32 cdhw32 hwc8 hwc16 dhwc8 dla_linear dla_hwc4 ";
    for (const std::string& format : formats) {
      if (format == "chw") return;
      if (format == "hwc" || format == "dhwc") {
        if (!port.shape || port.shape->size() >= 3) flags_.set("io_layouts", port.name + "=nhwc", flag_);
        return;
      }
      if (kVectorised.find(' ' + format + ' ') == std::string_view::npos)
        bad_option_text(flag_, format, "write each entry as TYPE:FORMAT, such as fp16:chw or fp16:hwc");
    }
    keep_own(port, "stays in the format chw, since Pumice has no padded or vectorised ones");
  }

  void keep_own(const onnx::Declaration& port, const std::string& what) const {
    const std::string message = fmt::format("{} {}", in_quotes(port.name), what);
    if (is_input() && arguments_.has("loadInputs"))
      bad_input("io-format", message + ", so a file in the other form would be misread",
                "save the file as floats in chw or hwc, and say so in " + flag_);
    warn(message + '.');
  }

  bool is_input() const { return flag_ == "--inputIOFormats"; }

  const Arguments& arguments_;
  std::vector<std::string> entries_;
  std::string flag_;
  cli::BuildFlags& flags_;
};

}  // namespace

void add_io_formats(const Arguments& arguments, cli::BuildFlags& flags) {
  if (!arguments.has("inputIOFormats") && !arguments.has("outputIOFormats")) return;
  const onnx::ModelFile file = onnx::read_model(flags.model);
  const onnx::Model model = onnx::parse_model(file.proto, file.path);
  std::vector<const onnx::Declaration*> outputs;
  for (const onnx::Declaration& output : model.graph.outputs) outputs.push_back(&output);
  FormatReader(arguments, "inputIOFormats", flags).read(onnx::true_inputs(model.graph));
  FormatReader(arguments, "outputIOFormats", flags).read(outputs);
}

Ints in_engine_order(Ints shape, const std::string& input, const BuildOptions& options) {
  const auto layout = options.io_layouts.find(input);
  if (layout != options.io_layouts.end() && layout->second == IoLayout::Nhwc && shape.size() >= 3)
    std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
  return shape;
}

}  // namespace pumice::trtexec
