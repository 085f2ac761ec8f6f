#include "targets/dla/profiles/operators.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "base/text.h"

namespace pumice::dla {
namespace {

const Rule kOperatorRule(
    "dla-operator",
    "A Jetson's DLA takes only the ONNX operators that TensorRT gives it in that release "
    "of JetPack. The table of operators lists them.");
const Rule kResizeRule("dla-resize",
                       "A Jetson's DLA resizes by scales: to the nearest pixel (asymmetric with floor, or "
                       "half_pixel with rounding), or bilinearly (half_pixel).");

struct OperatorRow {
  /// With a space on each side of each.
  std::string_view op_types;
  /// The first release that takes them on each platform.
  Release xavier = Release::Never, orin = Release::Never;
  /// What to use where they are not taken.
  std::string_view fix;
};

constexpr std::string_view kPrepareFix = "`pumice dla-prepare` rewrites it, where there is an equivalent";

using enum Release;
constexpr std::array<OperatorRow, 14> kOperatorRows{{
    {" Add AveragePool BatchNormalization Clip Concat Conv ConvTranspose Gemm LRN Max MaxPool Min Mul "
     "Relu Sigmoid Sum Tanh ",
     Trt7, Trt7},
    {" MatMul ", Trt85, Trt85, "write it as a Gemm, as `pumice dla-prepare` does"},
    {" LeakyRelu PRelu ", Trt85, Trt85, "write it as Max(x, x * slope)"},
    {" Abs Equal Resize Slice Split Sub Upsample ", Trt85, Trt85, kPrepareFix},
    {" Reshape Transpose ", Never, Trt85, kPrepareFix},
    {" Softmax ", Never, Trt85},
    {" Atanh Cos Div Greater Less Pow ReduceMax Sin ", Never, Trt10},
    {" GlobalMaxPool ", Never, Trt10, "use MaxPools with windows of at most 8, as `pumice dla-prepare` does"},
    {" DequantizeLinear QuantizeLinear ", Never, Trt11},
    {" GlobalAveragePool ReduceMean ", Never, Never,
     "use AveragePools with windows of at most 8, as `pumice dla-prepare` does"},
    {" Flatten Squeeze Unsqueeze ", Never, Never,
     "stay in 4-D, with a 1x1 Conv for a Gemm or MatMul, as `pumice dla-prepare` does"},
    {" Pad ", Never, Never, "fold zeros into the Conv or pool after it, as `pumice dla-prepare` does"},
    {" And CumSum DepthToSpace Gather Neg Not ReduceSum SpaceToDepth ", Never, Never, kPrepareFix},
    {" Elu Gelu GroupNormalization HardSigmoid HardSwish InstanceNormalization LayerNormalization Mish "
     "Softplus ",
     Never, Never, "retrain with BatchNormalization for a norm, and Relu, Clip or Sigmoid for an activation"},
}};

OperatorRow operator_row(std::string_view op_type) {
  if (op_type.find(' ') != std::string_view::npos) return {};
  const std::string word = fmt::format(" {} ", op_type);
  const auto* row = std::find_if(kOperatorRows.begin(), kOperatorRows.end(), [&](const OperatorRow& each) {
    return each.op_types.find(word) != std::string_view::npos;
  });
  return row == kOperatorRows.end() ? OperatorRow() : *row;
}

}  // namespace

std::string source_text(const Source& node) {
  return fmt::format("{} {}", printable(node.op_type), in_quotes(node.name));
}

std::optional<Decision> why_not_operator(const Source& node, const Profile& profile) {
  const OperatorRow row = operator_row(node.op_type);
  const Release since = profile.is_xavier() ? row.xavier : row.orin;
  if (since <= profile.jetpack->release) return std::nullopt;
  const std::string lack =
      fmt::format("{}: TensorRT gives {} no {}", source_text(node), profile.title(), printable(node.op_type));
  if (since == Never) return kOperatorRule.declined(lack, std::string(row.fix));
  const JetPack& later = jetpack_of(since);
  return kOperatorRule.declined(fmt::format("{} in JetPack {}", lack, profile.jetpack->name),
                                fmt::format("use JetPack {} (TensorRT {}), which has it{}{}", later.name,
                                            later.tensorrt, row.fix.empty() ? "" : "; or ", row.fix));
}

std::string operator_support_text(std::string_view op_type) {
  const OperatorRow row = operator_row(op_type);
  std::vector<std::string> platforms;
  const auto add = [&](std::string_view platform, Release since, Release first) {
    if (since == Never) return;
    platforms.push_back(since <= first ? std::string(platform)
                                       : fmt::format("{} {}", platform, jetpack_of(since).name));
  };
  add("Xavier", row.xavier, Trt7);
  add("Orin", row.orin, Trt85);
  return platforms.empty() ? "no" : join(platforms, ", ");
}

std::optional<Decision> why_not_resize_form(const Source& node) {
  if (node.attributes.empty()) return std::nullopt;
  const std::string& mode = node.attributes.at("mode");
  const std::string& coordinates = node.attributes.at("coordinate_transformation_mode");
  const std::string& rounding = node.attributes.at("nearest_mode");
  const bool antialias = node.attributes.at("antialias") == "1";
  const auto declined = [&](std::string_view what, std::string fix) {
    return kResizeRule.declined(fmt::format("{}: {}", source_text(node), what), std::move(fix));
  };
  // The two differ only for a result of one pixel, which no whole factor gives.
  const bool centres = coordinates == "half_pixel" || coordinates == "pytorch_half_pixel";
  if (mode == "nearest") {
    if (centres ? !rounding.starts_with("round") : coordinates != "asymmetric" || rounding != "floor")
      return declined(fmt::format("it is nearest with {} and {}; the DLA has asymmetric with floor, and "
                                  "half_pixel with rounding",
                                  coordinates, rounding),
                      "export it in one of those forms");
  } else if (mode == "cubic" || antialias || !centres) {
    return declined(fmt::format("it is {} with {}{}; the DLA interpolates only linearly, with half_pixel",
                                mode, coordinates, antialias ? " and antialiasing" : ""),
                    "export it as linear with align_corners=False, if accuracy allows");
  }
  if (node.attributes.at("sized_by") == "scales") return std::nullopt;
  return declined("it is given sizes, and the DLA takes only scales",
                  "give it scales, as `pumice dla-prepare` does");
}

}  // namespace pumice::dla
