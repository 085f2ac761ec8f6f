#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "compress/rewrite/good_width.h"
#include "frontend/advice/advice.h"
#include "ir/decisions.h"

namespace pumice::advice {
namespace {

const Rule kOddWidthsRule(
    "odd-widths",
    "Kernels work on whole tiles of channels, so a width that is not a multiple of 16 (32 in INT8, and "
    "otherwise 8 on a CPU) is padded, and the padding takes time.");

/// An image's channels are not the user's to choose.
constexpr std::int64_t kMostImageChannels = 4;
/// So small a share to remove only rounds each width down.
constexpr double kAligningRatio = 0.001;

/// Of one group of a product. A width that is not to be reported is 1.
struct ProductWidths {
  std::int64_t inputs, outputs;
  /// Its multiply-adds for each pixel.
  double work = 1;
};

/// A kernel may span several convolutions, of which the layer gives only the outermost widths.
std::vector<ProductWidths> product_widths(const Layer& layer, const Explanation& explanation,
                                          bool feeds_weights) {
  std::vector<ProductWidths> products;
  for (const report::NodeFacts* node : explanation.nodes.of(layer))
    if (!node->weights.empty())
      products.push_back({node->weights[1], node->weights[0] / node->groups,
                          static_cast<double>(element_count(node->weights))});
  if (products.size() < 2) products = {{layer.input_channels, layer.output_channels}};
  // Nor is the number of classes the user's to choose.
  if (!feeds_weights) products.back().outputs = 1;
  if (layer.device == Device::Cpu) products.front().inputs = 1;
  return products;
}

class Tiling {
 public:
  explicit Tiling(const Layer& layer) : step_(width_step(layer.device, "", layer.precision == "int8")) {}

  std::int64_t step() const { return step_; }

  /// The share of the products' arithmetic that is on padded channels.
  double waste(const std::vector<ProductWidths>& products) const {
    double useful = 0, padded = 0;
    for (const ProductWidths& product : products) {
      useful += product.work;
      padded += product.work * growth(product.inputs) * growth(product.outputs);
    }
    return padded > 0 ? 1 - useful / padded : 0;
  }

  std::string text(const std::vector<ProductWidths>& products) const {
    std::vector<std::string> parts;
    if (products.size() == 1) {
      for (const auto& [width, side] :
           {std::pair(products[0].inputs, "input"), std::pair(products[0].outputs, "output")})
        if (is_odd(width))
          parts.push_back(fmt::format("{} {} channels (a good width is {})", width, side, nearest(width)));
      return "it has " + join(parts, " and ");
    }
    Ints odd;
    for (const ProductWidths& product : products)
      for (const std::int64_t width : {product.inputs, product.outputs})
        if (is_odd(width) && std::ranges::count(odd, width) == 0) odd.push_back(width);
    for (const std::int64_t width : odd)
      parts.push_back(
          fmt::format("{} {}{})", width, parts.empty() ? "channels (a good width is " : "(", nearest(width)));
    return "its convolutions have " + join(parts, ", ");
  }

 private:
  bool is_odd(std::int64_t width) const { return width > kMostImageChannels && width % step_ != 0; }
  double growth(std::int64_t width) const {
    return is_odd(width) ? static_cast<double>(round_up(width, step_)) / static_cast<double>(width) : 1;
  }
  std::string nearest(std::int64_t width) const {
    const std::int64_t above = round_up(width, step_);
    return above > step_ ? fmt::format("{} or {}", above - step_, above) : std::to_string(above);
  }

  std::int64_t step_;
};

}  // namespace

PruneOptions aligning_options(const Layer& layer) {
  return {.channels = kAligningRatio, .tied = true, .align = Tiling(layer).step()};
}

std::optional<Decision> odd_widths_decision(const Layer& layer, const Explanation& explanation,
                                            bool feeds_weights) {
  if (report::padding_share(layer) == 0) return std::nullopt;
  const std::vector<ProductWidths> products = product_widths(layer, explanation, feeds_weights);
  const Tiling tiling(layer);
  const double waste = std::min(report::padding_share(layer), tiling.waste(products));
  if (waste <= 0) return std::nullopt;
  Decision decision = kOddWidthsRule.declined(
      fmt::format("{}, so {:.0f}% of its arithmetic is on padded channels", tiling.text(products),
                  100 * waste),
      fmt::format(
          "round each width down with `pumice prune MODEL --channels {} --align {} --tied -o OUT.onnx`, "
          "and give it --data SAMPLES to lose less accuracy",
          kAligningRatio, tiling.step()));
  decision.cost_ms = waste * std::max(0.0, layer.time_ms - roofline_of(explanation, layer).launch_us / 1000);
  return decision;
}

}  // namespace pumice::advice
