#include "verify/rounding.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <random>

#include "passes/precision/precision.h"
#include "passes/rewriting.h"
#include "reference/interpreter.h"

namespace pumice::verifying {
namespace {

/// One simulation may come out well by chance, so the worst of several counts, and this many times over.
constexpr int kSimulations = 8;
constexpr double kMargin = 3;

float largest_magnitude(std::span<const float> values) {
  float largest = 0;
  for (const float value : values)
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  return largest;
}

/// Computes a piece with the noise of a precision added.
class NoisyPiece {
 public:
  NoisyPiece(const CutModel& model, const Rounding& rounding, const TensorNumbers& scales, int seed)
      : model_(model), graph_(model.graph()), rounding_(rounding), scales_(scales), random_(seed) {}

  Tensor run(const Checkpoint& checkpoint) {
    Ints symbols = model_.symbols();
    for (const NodeId id : checkpoint.nodes) {
      const Node& node = graph_.node(id);
      std::vector<Tensor> operands;
      for (int i = 0; i < std::ssize(node.inputs); ++i) operands.push_back(operand(node, i));
      const std::vector<Tensor> results = reference::run_node(graph_, node, operands, symbols);
      for (std::size_t i = 0; i < results.size(); ++i) {
        const Type& type = graph_.type(node.outputs[i]);
        const Quantization* read = model_.quantization_read_by(node);
        const bool rounds_to_codes = type.quantization && !is_float(type.element) &&
                                     (read == nullptr || read->scales != type.quantization->scales);
        values_[node.outputs[i]] = rounds_to_codes
                                       ? with_ties_flipped(results[i], near_ties(node, operands, results[i]))
                                       : results[i];
      }
    }
    return decode(values_.at(checkpoint.value), graph_.type(checkpoint.value));
  }

  float largest_read() const { return largest_read_; }

 private:
  Tensor operand(const Node& node, int input) {
    const ValueId value = node.inputs[input];
    const Type& type = graph_.type(value);
    const Tensor& stored = values_.contains(value) ? values_[value] : model_.given(value);
    const bool is_factor = is_product(node) && input < 2, is_constant = graph_.constant(value) != nullptr;
    if (type.quantization || type.computed_as() != DataType::Float32 || (is_constant && !is_factor) ||
        (rounding_.int8_products && model_.quantization_of(value) != nullptr))
      return stored;

    const Tensor noisy = decode(stored, type).clone();
    largest_read_ = std::max(largest_read_, largest_magnitude(noisy.elements<float>()));
    if (rounding_.int8_products && is_factor && input == 1) {
      quantize_weights(noisy, filter_axis(graph_, node));
    } else if ((rounding_.int8_products && is_factor) || (rounding_.codes_throughout && scale_of(value))) {
      quantize_data(noisy.elements<float>(), scale_of(value));
    } else if (is_constant) {
      // The engine rounds weights after it has folded scales into them, so even round ones change.
      const float unit = std::ldexp(1.0F, 1 - rounding_.bits);
      for (float& weight : noisy.elements<float>()) weight *= 1 + unit * jitter();
    } else {
      round_significands(noisy.elements<float>());
    }
    if (rounding_.bits == Rounding::kHalfBits) round_subnormal_halves(noisy.elements<float>());
    return encode(noisy, type);
  }

  /// Uniform in [-0.5, 0.5).
  float jitter() { return static_cast<float>(random_() >> 8) * 0x1p-24F - 0.5F; }

  /// Up or down at random, so that a number that needs no rounding stays exact.
  void round_significands(std::span<float> values) {
    const std::uint32_t dropped = (1U << (24 - rounding_.bits)) - 1;
    for (float& value : values) {
      const auto rounded = std::bit_cast<float>(static_cast<std::uint32_t>(
          (std::bit_cast<std::uint32_t>(value) + (random_() & dropped)) & ~dropped));
      if (std::isfinite(value) && std::isfinite(rounded)) value = rounded;
    }
  }

  void round_subnormal_halves(std::span<float> values) {
    for (float& value : values)
      if (value != 0 && std::abs(value) < 0x1p-14F) value = std::rint(value * 0x1p24F + jitter()) * 0x1p-24F;
  }

  std::optional<float> scale_of(ValueId value) const {
    const auto scale = scales_.find(model_.name_of(value));
    return scale != scales_.end() ? std::optional(scale->second) : std::nullopt;
  }

  void quantize_data(std::span<float> values, std::optional<float> scale) {
    const float step = scale.value_or(largest_magnitude(values) / 127);
    for (float& value : values)
      if (value != 0) value = std::clamp(value + step * jitter(), -127 * step, 127 * step);
  }

  void quantize_weights(const Tensor& weights, int axis) {
    const std::int64_t filters = weights.shape()[axis],
                       stretch = element_count(std::span(weights.shape()).subspan(axis + 1));
    const std::span<float> values = weights.elements<float>();
    std::vector<float> largest(filters);
    for (std::int64_t first = 0; first < weights.count(); first += stretch) {
      float& of_filter = largest[first / stretch % filters];
      of_filter = std::max(of_filter, largest_magnitude(values.subspan(first, stretch)));
    }
    for (std::int64_t i = 0; i < weights.count(); ++i)
      if (values[i] != 0) values[i] += largest[i / stretch % filters] / 127 * jitter();
  }

  /// The positions of the codes that a small error could change. Those of a plain conversion are known.
  Ints near_ties(const Node& node, const std::vector<Tensor>& operands, const Tensor& codes) const {
    Ints positions(codes.count());
    std::iota(positions.begin(), positions.end(), 0);
    const Type& type = graph_.type(node.output());
    if (!is_conversion(graph_, node) || has_channel_scales(type)) return positions;
    const std::vector<float> values = to_floats(decode(operands[0], graph_.type(node.inputs[0])));
    std::erase_if(positions, [&](std::int64_t position) {
      const float steps = values[position] / type.quantization->scales[0];
      return std::abs(steps - std::rint(steps)) < 0.25F;
    });
    return positions;
  }

  /// A value near a tie may round either way, however right its arithmetic.
  Tensor with_ties_flipped(const Tensor& codes, const Ints& positions) {
    constexpr std::uint32_t kOneIn = 32;
    const Tensor wide = codes.cast(DataType::Int64).clone();
    const std::int64_t lowest =
        is_signed_integer(codes.type()) ? -(std::int64_t{1} << (8 * size_of(codes.type()) - 1)) : 0;
    const auto one_in =
        static_cast<std::uint32_t>(std::clamp<std::int64_t>(std::ssize(positions) / 2, 1, kOneIn));
    for (const std::int64_t position : positions) {
      std::int64_t& code = wide.elements<std::int64_t>()[position];
      if (random_() % one_in == 0) code += code > lowest ? -1 : 1;
    }
    return wide.cast(codes.type());
  }

  const CutModel& model_;
  const Graph& graph_;
  const Rounding& rounding_;
  const TensorNumbers& scales_;
  std::mt19937 random_;
  std::map<ValueId, Tensor> values_;
  float largest_read_ = 0;
};

constexpr int kFloat8Bits = 4;

int significand_bits(DataType type) {
  return type == DataType::Float8     ? kFloat8Bits
         : type == DataType::BFloat16 ? Rounding::kBFloatBits
         : type == DataType::Float16  ? Rounding::kHalfBits
                                      : Rounding::kSingleBits;
}

/// Whether an integer result follows from a computed float, as an argmax of sums does, and so may jump.
bool rests_on_rounding(const Graph& graph, const Checkpoint& checkpoint) {
  return std::ranges::any_of(checkpoint.nodes, [&](NodeId id) {
    return std::ranges::any_of(graph.node(id).inputs, [&](ValueId input) {
      return graph.producer(input) && is_float(graph.type(input).computed_as());
    });
  });
}

}  // namespace

Spread Rounding::first_limit() const {
  const double unit = std::ldexp(has_subgraph ? 8.0 : 1.0, -bits);
  return bits == kSingleBits ? Spread{10 * unit, 100 * unit} : Spread{2 * unit, 8 * unit};
}

Rounding rounding_of(const CutModel& model, const Checkpoint& checkpoint,
                     std::span<const Layer* const> layers, const BuildOptions& options) {
  Rounding rounding;
  const auto take_types = [&](const Graph& graph, const Node& node, bool is_hidden) {
    for (const auto* values : {&node.inputs, &node.outputs}) {
      for (const ValueId value : *values) {
        const Type& type = graph.type(value);
        // Ties cannot be flipped within a subgraph, so there a code counts as the float that is as coarse.
        rounding.bits =
            std::min(rounding.bits,
                     is_hidden && type.quantization ? Rounding::kBFloatBits : significand_bits(type.element));
      }
    }
  };
  for (const NodeId id : checkpoint.nodes) {
    const Node& node = model.graph().node(id);
    take_types(model.graph(), node, false);
    for_each_inner_node(node, [&](const Graph& graph, const Node& inner) {
      rounding.has_subgraph = true;
      take_types(graph, inner, true);
    });
  }
  for (const Layer* layer : layers) {
    const bool is_int8 = layer->precision == "int8", is_on_dla = layer->device == Device::Dla;
    const bool has_halves_about = options.precision == Precision::Fp16 ||
                                  (takes_scales(options.precision) && layer->device != Device::Cpu);
    if (layer->precision == "fp16" || layer->precision == "tf32" || is_on_dla ||
        (has_halves_about && (layer->precision != "fp32" || rounding.has_subgraph)))
      rounding.bits = std::min(rounding.bits, Rounding::kHalfBits);
    if (layer->precision == "bf16" || options.precision == Precision::Bf16)
      rounding.bits = std::min(rounding.bits, Rounding::kBFloatBits);
    if (layer->precision == "fp8" ||
        std::ranges::count(layer->decisions, std::string("fp8-as-floats"), &Decision::rule) > 0)
      rounding.bits = kFloat8Bits;
    // A processor with no INT8 kernel for a calibrated layer multiplies the same rounded weights as floats.
    const bool is_int8_as_floats =
        options.precision == Precision::Int8 && !options.calib.empty() &&
        std::ranges::count(layer->decisions, std::string("cpu-int8"), &Decision::rule) > 0;
    rounding.int8_products |= is_int8 || is_int8_as_floats;
    rounding.codes_throughout |= is_int8 && is_on_dla;
  }
  return rounding;
}

Spread explained_limit(const CutModel& model, const Checkpoint& checkpoint, const Rounding& rounding,
                       const TensorNumbers& scales, const Tensor& expected, const Spread& error) {
  Spread limit = rounding.first_limit();
  if (!is_float(expected.type())) {
    if (!rests_on_rounding(model.graph(), checkpoint)) return {};
    limit.whole += 1 / std::max(static_cast<double>(expected.count()), 100.0);
  }
  for (int seed = 0; seed < kSimulations && !error.is_within(limit); ++seed) {
    const Tensor noisy = NoisyPiece(model, rounding, scales, seed).run(checkpoint);
    const Spread noise = deviation_of(noisy, expected).unexplained;
    limit = {std::max(limit.whole, kMargin * noise.whole), std::max(limit.element, kMargin * noise.element)};
  }
  return limit;
}

double largest_operand(const CutModel& model, const Checkpoint& checkpoint) {
  const Rounding single;
  const TensorNumbers no_scales;
  NoisyPiece piece(model, single, no_scales, 0);
  piece.run(checkpoint);
  return piece.largest_read();
}

}  // namespace pumice::verifying
