#include "targets/cuda/problem/epilogue.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "base/text.h"
#include "targets/cuda/codegen/scalar_code.h"
#include "targets/cuda/problem/plain_product.h"

namespace pumice::cuda {
namespace {

/// Whether scaling the sums and every tensor operand by a positive factor scales the result by it too.
/// Then the division by the output's scale costs nothing.
bool scales_with_its_inputs(const Epilogue& epilogue) {
  const std::vector<Term>& terms = epilogue.expr.terms;
  std::vector<bool> scales;
  for (const Term& term : terms) {
    auto is_constant = [&](int arg) { return terms[term.args[arg]].op == ScalarOp::Constant; };
    switch (term.op) {
      case ScalarOp::Accumulator: scales.push_back(true); break;
      case ScalarOp::Operand: scales.push_back(epilogue.operands.contains(term.index)); break;
      case ScalarOp::Relu: scales.push_back(scales[term.args[0]]); break;
      case ScalarOp::Add: scales.push_back(scales[term.args[0]] && scales[term.args[1]]); break;
      case ScalarOp::LeakyRelu: scales.push_back(scales[term.args[0]] && is_constant(1)); break;
      default: scales.push_back(false);
    }
  }
  return terms.empty() || scales.back();
}

/// [channel][bias, scale, operands...], with a power of two of words for each channel.
Bytes channel_table(const Epilogue& epilogue, float factor, int words, std::int64_t padded_channels) {
  Bytes bytes(padded_channels * words * sizeof(float));
  for (std::int64_t channel = 0; channel < epilogue.channels(); ++channel) {
    float* row = reinterpret_cast<float*>(bytes.data()) + channel * words;
    *row++ = epilogue.bias[channel] * factor;
    if (!epilogue.scale.empty() || factor != 1)
      *row++ = (epilogue.scale.empty() ? 1 : epilogue.scale[channel]) * factor;
    for (const auto& [index, values] : epilogue.channel_operands) *row++ = values[channel];
  }
  return bytes;
}

template <class Map>
int place_in(const Map& map, int key) {
  return static_cast<int>(std::distance(map.begin(), map.find(key)));
}

/// Scales are arguments, so that layers that differ only in them share a kernel.
std::string operand_code(KernelWriter& writer, const Epilogue& epilogue, int index, float factor) {
  const Type& type = epilogue.operands.at(index).view.type;
  const std::string name = fmt::format("operand{}", place_in(epilogue.operands, index));
  if (!type.quantization && factor == 1) return decode_code(type, "operands." + name, "l");
  writer.real(name + "_scale", (type.quantization ? type.quantization->scales.at(0) : 1) * factor);
  if (!type.quantization)
    return fmt::format("{} * p.{}_scale", decode_code(type, "operands." + name, "l"), name);
  if (type.quantization->zero_point != 0)
    writer.real(name + "_zero", static_cast<float>(type.quantization->zero_point));
  return fmt::format("operands.{0}.centred(l, {1}) * p.{0}_scale", name,
                     type.quantization->zero_point != 0 ? "p." + name + "_zero" : "0");
}

}  // namespace

int Epilogue::operand_words(int lanes) const {
  int words = 0;
  for (const auto& [index, operand] : operands) words += (lanes * operand.view.element_bytes() + 3) / 4;
  return words;
}

double instructions_of(const Expr& expr) {
  double count = 0;
  for (const Term& term : expr.terms) {
    const bool is_slow = term.op >= ScalarOp::Sqrt && term.op <= ScalarOp::GeluTanh;
    count += term.op == ScalarOp::Silu                           ? 6
             : is_slow || term.op == ScalarOp::Div               ? 10
             : term.args.empty() && term.op != ScalarOp::Operand ? 0
                                                                 : 1;
  }
  return count;
}

double Epilogue::instructions() const {
  return ((output.view.type.quantization ? 4 : 2) + instructions_of(expr)) / sums_per_result;
}

bool never_falls(const Expr& expr) {
  auto constant_at = [&](const Term& term, int arg) {
    return expr.terms[term.args[arg]].op == ScalarOp::Constant;
  };
  return std::all_of(expr.terms.begin(), expr.terms.end(), [&](const Term& term) {
    if (term.op == ScalarOp::LeakyRelu) return constant_at(term, 1) && expr.terms[term.args[1]].real >= 0;
    return term.op == ScalarOp::Accumulator || term.op == ScalarOp::Constant || term.op == ScalarOp::Relu ||
           term.op == ScalarOp::Min || term.op == ScalarOp::Max;
  });
}

bool is_smooth(const Expr& expr) {
  using enum ScalarOp;
  constexpr ScalarOp kSmooth[] = {Accumulator, Operand, Constant, Neg,  Abs,  Relu,     Tanh,
                                  Erf,         Sigmoid, Softplus, Silu, Gelu, GeluTanh, HardSwish,
                                  Add,         Sub,     Mul,      Min,  Max,  LeakyRelu};
  return std::ranges::all_of(expr.terms, [&](const Term& term) {
    if (term.op == Div) return expr.terms[term.args[1]].op == Constant;
    return std::ranges::count(kSmooth, term.op) > 0;
  });
}

std::optional<std::pair<int, int>> residual_in_place(const Epilogue& epilogue) {
  if (epilogue.operands.size() != 1) return std::nullopt;
  const View &from = epilogue.operands.begin()->second.view, &to = epilogue.output.view;
  const bool is_alike = from.place.space == Place::Space::Buffer && from.place.offset == to.place.offset &&
                        from.strides == to.strides && from.element_bytes() == to.element_bytes();
  return is_alike ? std::optional(std::pair(from.place.index, to.place.index)) : std::nullopt;
}

int most_channel_words(const Epilogue& epilogue) {
  const bool may_scale = !epilogue.scale.empty() || epilogue.output.view.type.quantization;
  return static_cast<int>(std::bit_ceil((may_scale ? 2 : 1) + epilogue.channel_operands.size()));
}

void write_epilogue(KernelWriter& writer, const Epilogue& epilogue, int lanes, std::int64_t padded_channels) {
  const Type& result = epilogue.output.view.type;
  const float inverse_scale = result.quantization ? 1 / result.quantization->scales.at(0) : 1;
  const int zero_point = result.quantization ? result.quantization->zero_point : 0;
  const bool folds_scale = scales_with_its_inputs(epilogue);
  const float factor = folds_scale ? inverse_scale : 1;
  const bool has_scale = !epilogue.scale.empty() || factor != 1;
  const int first_operand_word = has_scale ? 2 : 1;
  const int words = static_cast<int>(std::bit_ceil(first_operand_word + epilogue.channel_operands.size()));

  writer.constant("kLanes", lanes);
  writer.constant("kSumsPerResult", epilogue.sums_per_result);
  writer.alias("Result", device_type(result.element));
  writer.integer("out_channels", epilogue.channels());
  writer.pointer("channel_constants", "const float", writer.storage().add_constant([=] {
    Epilogue whole = epilogue;
    if (whole.further_bias)
      std::ranges::transform(whole.bias, whole.further_bias(), whole.bias.begin(), std::plus());
    return channel_table(whole, factor, words, padded_channels);
  }));
  writer.member(fmt::format("struct Channel {{ float word[{}]; }};", words));
  std::string operands;
  for (const auto& [index, operand] : epilogue.operands)
    operands += fmt::format("Packed<{}, kLanes> operand{}; ", device_type(operand.view.type.element),
                            place_in(epilogue.operands, index));
  writer.member(fmt::format("struct Operands {{ {}}};", operands));

  std::string code;
  for (int i = 0; i < epilogue.sums_per_result; ++i)
    code += fmt::format(
        fmt::runtime(has_scale ? "      const float sum{0} = fmaf(sums[{1}], channels[{1}].word[1], "
                                 "channels[{1}].word[0]);\n"
                               : "      const float sum{0} = sums[{1}] + channels[{1}].word[0];\n"),
        i, epilogue.sums_per_result == 1 ? "l" : fmt::format("2 * l + {}", i));
  // Zero times an infinity is NaN. Sums of codes are always finite.
  const bool watches = epilogue.output.view.watch == OverflowWatch::Sources;
  for (int i = 0; watches && epilogue.scale.empty() && i < epilogue.sums_per_result; ++i)
    code += fmt::format("      zero = fmaf(sum{}, 0, zero);\n", i);
  const bool is_rounded = size_of(result.element) <= 2 && is_smooth(epilogue.expr);
  std::vector<std::string> names;
  for (const Term& term : epilogue.expr.terms) {
    std::vector<std::string> args;
    for (const int arg : term.args) args.push_back(names[arg]);
    std::string value;
    if (term.op == ScalarOp::Accumulator)
      value = fmt::format("sum{}", term.index);
    else if (term.op != ScalarOp::Operand)
      value = (is_rounded ? rounded_term_code : term_code)(writer, term, args);
    else if (epilogue.operands.contains(term.index))
      value = operand_code(writer, epilogue, term.index, factor);
    else
      value = fmt::format("channels[l].word[{}]",
                          first_operand_word + place_in(epilogue.channel_operands, term.index));
    names.push_back(fmt::format("t{}", names.size()));
    code += fmt::format("      const {} {} = {};\n", device_type(term.type), names.back(), value);
    if (watches && term.op == ScalarOp::Operand && epilogue.operands.contains(term.index) &&
        epilogue.operands.at(term.index).view.type.element == DataType::Float16)
      code += fmt::format("      zero = fmaf({}, 0, zero);\n", names.back());
  }

  const bool packs_relu = !names.empty() && epilogue.expr.result().op == ScalarOp::Relu &&
                          result.computed_as() == DataType::Float32 && zero_point == 0;
  std::string value = names.empty() ? "sum0"
                      : packs_relu  ? names[epilogue.expr.result().args[0]]
                                    : names.back();
  if (result.quantization && !folds_scale)
    writer.real("inverse_scale", inverse_scale), value += " * p.inverse_scale";
  if (zero_point != 0) writer.integer("zero_point", zero_point);
  const std::string packed = result.quantization ? fmt::format("quantize<Result, {}>(values, {})", packs_relu,
                                                               zero_point != 0 ? "p.zero_point" : "0")
                                                 : fmt::format("pack<Result, {}>(values)", packs_relu);
  std::string watch;
  if (epilogue.exact) {
    watch =
        "    bool has_nan = false;\n#pragma unroll\n    for (const float sum : sums) has_nan |= sum != "
        "sum;\n    if (has_nan) " +
        writer.report(OverflowSign::SpreadNan) + "\n";
    writer.set_exact(epilogue.exact->write(epilogue, writer.storage()));
  }
  if (watches) watch += "    if (zero != 0) " + writer.report(OverflowSign::NotFinite) + "\n";
  writer.member(fmt::format(
      "DEVICE auto finish(const float (&sums)[kLanes], const Channel (&channels)[kLanes], const Operands& "
      "operands) const {{\n"
      "    const auto& p = *this;\n{}    {} values[kLanes / kSumsPerResult];\n#pragma unroll\n"
      "    for (int l = 0; l < kLanes / kSumsPerResult; ++l) {{\n{}      values[l] = {};\n    }}\n{}    "
      "return {};\n  }}",
      watches ? "    float zero = 0;\n" : "", device_type(result.computed_as()), code, value, watch, packed));
}

void write_direct_access(KernelWriter& writer, const Epilogue& epilogue, int lanes) {
  std::string loads;
  for (const auto& [index, operand] : epilogue.operands) {
    const std::string name = fmt::format("operand{}", place_in(epilogue.operands, index));
    write_load(writer, name, operand, lanes);
    loads += fmt::format("    to.{0} = load_{0}(pixel, channel, out_channels - channel);\n", name);
  }
  writer.member(
      fmt::format("DEVICE void load_operands(Operands& to, u32 pixel, int channel) const {{\n{}  }}", loads));
  if (epilogue.sums_per_result == 1) return write_store(writer, "output", epilogue.output, lanes);
  write_store(writer, "results", epilogue.output, lanes / 2);
  writer.member(
      "DEVICE void store_output(const auto& results, u32 pixel, int channel, int count) const {\n"
      "    store_results(results, pixel, channel / 2, count / 2);\n  }");
}

void write_paired_store(KernelWriter& writer, const Epilogue& epilogue) {
  const MatrixView& output = epilogue.output;
  const View& view = output.view;
  auto is_even = [](const Dim& dim) { return dim.is_multiple_of(2); };
  if (epilogue.sums_per_result > 1 || output.strides.back() != Dim(1) || !is_even(output.sizes.back()) ||
      !is_even(view.strides[output.column_axis]) ||
      !std::all_of(output.strides.begin(), output.strides.end() - 1, is_even) ||
      !view.place.offset.is_multiple_of(std::int64_t{2} * view.element_bytes()))
    return;
  writer.constant("kStoresPairs", 1);
  writer.member(
      "DEVICE void store_pair(const auto& even, const auto& odd, u32 pixel, int channel, int count) const {\n"
      "    _Pragma(\"unroll\") for (int l = 0; l < kLanes; ++l) {\n"
      "      Packed<Result, 2> pair;\n      pair.put(0, even.get(l)), pair.put(1, odd.get(l));\n"
      "      if (l < count) pair.store(address_of_output(pixel, channel + l));\n    }" +
      watch_code(writer, view, "even", "count") + watch_code(writer, view, "odd", "count") + "\n  }");
}

}  // namespace pumice::cuda
