#include "nvdla_compiler/harness.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "passes/passes.h"
#include "passes/rewriting.h"
#include "reference/interpreter.h"
#include "support/tensors.h"
#include "targets/nvdla/loadable/check.h"

namespace pumice::test::dla_compiler {
namespace {

using Ranges = std::map<ValueId, Net::Range>;

Net::Range range_of(const Tensor& tensor) {
  const std::span<const float> values = tensor.elements<float>();
  const auto [low, high] = std::minmax_element(values.data(), values.data() + values.size());
  return {std::min(*low, 0.0F), std::max(*high, 1e-3F)};
}

float symmetric_scale(Net::Range range) { return std::max(-range.first, range.second) / 127; }

/// Gives the outputs.
std::vector<Tensor> run_measuring(const Graph& graph, std::span<const Tensor> inputs, Ranges& ranges) {
  for (std::size_t i = 0; i < inputs.size(); ++i) ranges[graph.inputs()[i]] = range_of(inputs[i]);
  return reference::run(graph, inputs, [&](ValueId value, const Tensor& tensor) {
    if (tensor.type() == DataType::Float32 && tensor.count() > 0) ranges[value] = range_of(tensor);
  });
}

testing::AssertionResult matches_layer(const Activation& device, const Tensor& exact, bool has_same_codes) {
  if (!device.quantization) return is_close(device.values(), exact, {4e-3, 1.2e-2});
  // Both as codes, so that what saturates is compared as such.
  const Tensor expected = encode(exact, device.storage());
  const std::int8_t *a = device.stored.elements<std::int8_t>().data(),
                    *b = expected.elements<std::int8_t>().data();
  std::int64_t wrong = 0;
  for (std::int64_t i = 0, count = expected.count(); i < count; ++i) {
    if (a[i] == b[i]) continue;
    ++wrong;
    if (std::abs(a[i] - b[i]) > (has_same_codes ? 1 : 4))
      return testing::AssertionFailure() << "the code at " << coordinates_text(i, exact.shape()) << " is "
                                         << int{a[i]} << ", not " << int{b[i]};
  }
  if (has_same_codes && wrong > 16 + expected.count() / 2)
    return testing::AssertionFailure() << wrong << " of " << expected.count() << " codes are off by one";
  return testing::AssertionSuccess();
}

/// To INT8, about zero, with a scale for each filter.
Tensor rounded_weights(const Tensor& weights, int axis) {
  const std::int64_t filters = weights.shape()[axis],
                     run = element_count(std::span(weights.shape()).subspan(axis + 1));
  std::vector<float> scales(filters, 1e-30F);
  const float* values = weights.elements<float>().data();
  for (std::int64_t i = 0, count = weights.count(); i < count; ++i)
    scales[i / run % filters] = std::max(scales[i / run % filters], std::fabs(values[i]) / 127);
  const Type codes{DataType::Int8, {}, Quantization{scales, axis}};
  return decode(encode(weights, codes), codes);
}

std::vector<Tensor> rounded_inputs(std::vector<Tensor> inputs, const nvdla::Executable& executable) {
  for (const nvdla::Surface& surface : executable.inputs) {
    const Type codes{DataType::Int8, {}, Quantization{{surface.scale}}};
    inputs[surface.tensor] = decode(encode(inputs[surface.tensor], codes), codes);
  }
  return inputs;
}

std::string compare_layers(const Graph& graph, std::span<const Tensor> inputs,
                           std::span<const Activation> activations, Numbers numbers) {
  std::map<ValueId, Tensor> values;
  for (std::size_t i = 0; i < inputs.size(); ++i) values[graph.inputs()[i]] = inputs[i];
  Ints symbols;
  for (const Symbol& symbol : graph.symbols) symbols.push_back(symbol.opt);
  std::string errors;
  for (const NodeId id : graph.order()) {
    const Node& node = graph.node(id);
    std::vector<Tensor> given;
    for (const ValueId input : node.inputs)
      given.push_back(graph.constant(input) ? *graph.constant(input) : values.at(input));
    const ValueId output = node.output();

    const std::string name = activation_name(graph.value(output).name, static_cast<int>(output));
    const auto device = std::find_if(activations.begin(), activations.end(),
                                     [&](const Activation& a) { return a.name == name; });
    const bool rounds_weights = numbers == Numbers::Calibrated && is_product(node) &&
                                device != activations.end() && device->quantization;
    if (rounds_weights && !node.as<ConvTranspose>())
      given[1] = rounded_weights(given[1], filter_axis(graph, node));
    values[output] = reference::run_node(graph, node, given, symbols)[0];
    if (device == activations.end()) continue;
    // Each phase of a transposed convolution has scales of its own.
    const auto result = matches_layer(*device, decode(values[output], graph.type(output)),
                                      !(rounds_weights && node.as<ConvTranspose>()));
    if (!result) errors += node.origin.name() + ": " + result.message() + "\n";
    values[output] = encode(device->values(), graph.type(output));
  }
  return errors;
}

}  // namespace

std::string Setting::name() const {
  constexpr std::array kNames{"FP16", "calibrated", "symmetric Q/DQ", "asymmetric Q/DQ"};
  return fmt::format("{}, {}", hardware.name, kNames.at(static_cast<std::size_t>(numbers)));
}

std::vector<Setting> every_setting() {
  std::vector<Setting> settings{{nvdla::nv_full(), Numbers::Fp16}};
  for (const nvdla::Hardware& hardware : nvdla::all_hardware())
    for (const Numbers numbers : {Numbers::Calibrated, Numbers::Symmetric, Numbers::Asymmetric})
      settings.push_back({hardware, numbers});
  return settings;
}

ValueId Net::stored(ValueId x) {
  marks.push_back(x);
  if (ranges_.empty()) return x;
  const auto [low, high] = ranges_.at(marks.size() - 1);
  if (numbers_ == Numbers::Symmetric) return qdq(x, symmetric_scale({low, high}));
  const float scale = (high - low) / 255;
  return qdq(x, scale, static_cast<std::int32_t>(std::lround(-low / scale)), DataType::UInt8);
}

std::int64_t Outcome::count_of(nvdla::Engine engine) const {
  std::int64_t count = 0;
  for (const nvdla::Task& task : loadable().tasks)
    for (const nvdla::Operation& operation : std::get<nvdla::DlaTask>(task).operations)
      count += operation.engine() == engine;
  return count;
}

std::string Outcome::said(std::string_view rule) const {
  std::string text;
  for (const Layer& layer : compiled.layers)
    for (const Decision& decision : layer.decisions)
      if (decision.rule == rule) text += decision.why + "\n";
  return text;
}

Outcome run_model(const Model& model, const Setting& setting, BuildOptions options) {
  Net plain(setting.numbers, {});
  Graph graph = plain.finish(model(plain));
  const std::vector<Tensor> inputs = random_inputs(graph);
  Ranges ranges;
  std::vector<Tensor> expected = run_measuring(graph, inputs, ranges);
  if (setting.numbers == Numbers::Calibrated) {
    options.precision = Precision::Int8;
    for (const auto& [value, range] : ranges)
      options.calib.emplace(graph.value(value).name, symmetric_scale(range));
    // A scale of zero leaves the tensor out.
    std::erase_if(options.calib, [](const auto& entry) { return entry.second == 0; });
  } else if (setting.numbers != Numbers::Fp16) {
    std::vector<Net::Range> marked;
    for (const ValueId mark : plain.marks) marked.push_back(ranges.at(mark));
    Net quantized(setting.numbers, marked);
    graph = quantized.finish(model(quantized));
  }

  simplify(graph);
  const nvdla::Compiler compiler(graph, setting.hardware, options);
  for (const NodeId id : graph.order())
    if (!compiler.can_compile(id).applied) return {.refusal = compiler.can_compile(id)};
  Outcome outcome{.compiled = compiler.compile(nvdla::whole_graph(graph))};
  for (const nvdla::Fault& fault : nvdla::check_loadable(outcome.loadable(), setting.hardware))
    outcome.errors += fault.text + "\n";

  const nvdla::Runner runner(outcome.compiled.executable);
  std::vector<Activation> activations;
  const std::vector<Tensor> outputs = runner.run(inputs, 1, &activations);
  outcome.errors += compare_layers(
      graph,
      setting.numbers == Numbers::Calibrated ? rounded_inputs(inputs, outcome.compiled.executable) : inputs,
      activations, setting.numbers);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const double error = relative_l2(outputs[i], expected[i]);
    outcome.largest_error = std::max(outcome.largest_error, error);
    if (!(error < (setting.numbers == Numbers::Fp16 ? 0.01 : 0.12)))
      outcome.errors += fmt::format("output {} is off by {:.3g}\n", i, error);
  }
  // Unwatched, the simulator takes the operations in another order that their links allow.
  if (outcome.compiled.layers.size() > 1 && !all_close(runner.run(inputs, 1), outputs, {}))
    outcome.errors += "the outputs depend on the order of the operations\n";
  return outcome;
}

testing::AssertionResult is_right(const Outcome& outcome) {
  if (outcome.refusal) return testing::AssertionFailure() << "refused: " << outcome.refusal->why;
  return outcome.errors.empty() ? testing::AssertionSuccess() : testing::AssertionFailure() << outcome.errors;
}

testing::AssertionResult mentions(const std::string& text, std::string_view part) {
  return text.find(part) != std::string::npos ? testing::AssertionSuccess()
                                              : testing::AssertionFailure() << text;
}

void expect_right_everywhere(const Model& model) {
  for (const Setting& setting : every_setting()) {
    SCOPED_TRACE(setting.name());
    EXPECT_TRUE(is_right(run_model(model, setting)));
  }
}

}  // namespace pumice::test::dla_compiler
