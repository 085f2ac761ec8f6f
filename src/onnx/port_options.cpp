#include "onnx/port_options.h"

#include <algorithm>
#include <numeric>

#include "base/errors.h"
#include "base/text.h"
#include "engine/carry.h"
#include "ir/expr_builder.h"

namespace pumice::onnx {
namespace {

/// The engine's type for an input or an output that has the type `own` in the model.
DataType port_type(const BuildOptions& options, const std::string& name, DataType own, bool is_input) {
  const auto& types = options.io_types;
  if (!types.contains(name) && !(types.contains("") && is_float(own))) return own;
  const DataType asked = types.at(types.contains(name) ? name : "");
  if (is_float(asked) == is_float(own) || (is_input && asked == DataType::UInt8)) return asked;
  bad_input("io-type",
            fmt::format("the {} {} is {} in the model, and cannot be {}", is_input ? "input" : "output",
                        in_quotes(name), name_of(own), name_of(asked)),
            "give a float type for floats and an integer type for integers; only an input of floats may also "
            "be uint8");
}

/// The order of axes that turns a tensor of the layout `from` into one of the other.
Ints moving_channels(std::size_t rank, IoLayout from) {
  Ints order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + 1, from == IoLayout::Nchw ? order.begin() + 2 : order.end() - 1, order.end());
  return order;
}

/// With the axis that may grow first, a cache is the start of the longer one that it becomes.
Ints last_open_axis_first(const Ints& shape) {
  const auto open = std::find(shape.rbegin(), shape.rend(), -1);
  const std::int64_t axis = shape.rend() - open - 1;
  if (axis <= 0) return {};
  Ints order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin(), order.begin() + axis, order.begin() + axis + 1);
  return order;
}

/// For each of the engine's axes, the model's. It is empty where they agree. An open size is -1.
Ints port_order(const BuildOptions& options, const std::string& name, const Ints& shape) {
  constexpr std::int64_t kMostImageChannels = 4;
  const auto& layouts = options.io_layouts;
  if (!layouts.contains(name) && !(layouts.contains("") && shape.size() == 4)) return {};
  if (shape.size() < 3)
    bad_input("io-layout",
              fmt::format("{} has {} axes, so it has no layout to choose", in_quotes(name), shape.size()),
              "name a tensor with a batch, channels and at least one more axis");
  const auto could_be_colours = [&](std::int64_t size) { return size >= 1 && size <= kMostImageChannels; };
  const IoLayout own = could_be_colours(shape.back()) && shape.back() != 1 && !could_be_colours(shape[1])
                           ? IoLayout::Nhwc
                           : IoLayout::Nchw;
  if (layouts.at(layouts.contains(name) ? name : "") == own) return {};
  return moving_channels(shape.size(), own);
}

Ints input_order(const BuildOptions& options, const std::string& name, const Ints& shape) {
  return output_carried_to(options, name) ? last_open_axis_first(shape) : port_order(options, name, shape);
}

Ints moving_back(const Ints& order) {
  Ints back(order.size());
  for (std::int64_t axis = 0; axis < std::ssize(order); ++axis) back[order[axis]] = axis;
  return back;
}

template <class Sizes>
Sizes in_port_order(const Sizes& sizes, const Ints& order) {
  if (order.size() != sizes.size()) return sizes;
  Sizes moved;
  for (const std::int64_t axis : order) moved.push_back(sizes[axis]);
  return moved;
}

Origin port_origin(const std::string& name, const char* op_type) {
  return {{{fmt::format("{}/{}", name, op_type), op_type}}};
}

ValueId with_element(Graph& graph, ValueId value, DataType from, DataType to, const std::string& name) {
  const DataType read = Type{from}.computed_as(), computed = Type{to}.computed_as();
  ExprBuilder e;
  const Scalar x = e.operand(0, read);
  const ValueId result = graph.add(Pointwise{e.finish(read == computed ? x : cast(x, computed))}, {value},
                                   port_origin(name, "Cast"));
  graph.value(result).type.element = to;
  graph.value(result).name = fmt::format("{}/{}", name, name_of(to));
  return result;
}

ValueId with_order(Graph& graph, ValueId value, const Ints& order, const std::string& name) {
  const ValueId result = graph.add(Transpose{order}, {value}, port_origin(name, "Transpose"));
  graph.value(result).name = name + "/transposed";
  return result;
}

/// Each step goes between the input and its readers, and then the input changes.
void convert_input(Graph& graph, ValueId input, DataType element, const Ints& order) {
  const Type own = graph.type(input);
  const std::string name = graph.value(input).name;
  const auto insert = [&](const Type& given, const std::function<ValueId()>& add) {
    graph.value(input).type = given;
    graph.replace_uses(input, add());
  };
  if (element != own.element)
    insert({element, own.shape}, [&] { return with_element(graph, input, element, own.element, name); });
  if (!order.empty())
    insert({element, in_port_order(own.shape, order)},
           [&] { return with_order(graph, input, moving_back(order), name); });
}

/// `orders` are those of the inputs.
void convert_output(Graph& graph, int index, const BuildOptions& options,
                    const std::map<std::string, Ints>& orders) {
  auto [name, value] = graph.outputs()[index];
  const Type own = graph.type(value);
  Ints shape;
  for (const Dim& size : own.shape) shape.push_back(size.is_static() ? size.value() : -1);
  if (const DataType element = port_type(options, name, own.element, false); element != own.element)
    value = with_element(graph, value, own.element, element, name);
  const std::optional<std::string> next = input_carried_from(options, name);
  if (const Ints order = next ? orders.at(*next) : port_order(options, name, shape); !order.empty())
    value = with_order(graph, value, order, name);
  graph.set_output(index, value);
}

void check_port_names(const Graph& graph, const auto& asked, std::string_view flag) {
  std::vector<std::string> names;
  for (const ValueId input : graph.inputs()) names.push_back(graph.value(input).name);
  for (const Output& output : graph.outputs()) names.push_back(output.name);
  for (const auto& [name, choice] : asked)
    if (!name.empty() && std::ranges::count(names, name) == 0)
      bad_input("input-name",
                fmt::format("{} names {}, which is no input or output of the engine", flag, in_quotes(name)),
                "name one of " + printable(join(names, ", ")));
}

void check_carried_output(const Graph& graph, const BuildOptions& options, const Output& output,
                          const std::string& next) {
  const auto has_name = [&](ValueId input) { return graph.value(input).name == next; };
  const auto input = std::ranges::find_if(graph.inputs(), has_name);
  if (input == graph.inputs().end() || output_carried_to(options, next) != output.name)
    bad_input(
        "carry",
        fmt::format("--carry takes the output {} to {}, which {}", in_quotes(output.name), in_quotes(next),
                    input == graph.inputs().end() ? "is no input of the engine" : "takes another output too"),
        "pair each carried output with one input, as in --carry 'present.*=past_key_values.*'");
  const Type &from = graph.type(output.value), &to = graph.type(*input);
  const DataType given = port_type(options, output.name, from.element, false);
  const DataType taken = port_type(options, next, to.element, true);
  if (given != taken || from.rank() != to.rank())
    bad_input(
        "carry",
        fmt::format(
            "--carry takes the output {}, which is {} with {} axes, to the input {}, which is {} with {}",
            in_quotes(output.name), name_of(given), from.rank(), in_quotes(next), name_of(taken), to.rank()),
        "pair tensors of one type and rank, and give both the same --io-type");
}

void check_carry(const Graph& graph, const BuildOptions& options) {
  std::vector<std::string> names;
  for (const Output& output : graph.outputs()) {
    names.push_back(output.name);
    if (const auto next = input_carried_from(options, output.name))
      check_carried_output(graph, options, output, *next);
  }
  for (const auto& pair : options.carry) {
    const BuildOptions alone{.carry = {pair}};
    if (std::ranges::none_of(names,
                             [&](const auto& name) { return input_carried_from(alone, name).has_value(); }))
      bad_input("carry",
                fmt::format("--carry names {}, which is no output of the model", in_quotes(pair.first)),
                "write OUTPUT=INPUT, with one of " + printable(join(names, ", ")));
  }
  for (const ValueId input : graph.inputs()) {
    const std::string& name = graph.value(input).name;
    if (const auto last = output_carried_to(options, name); last && std::ranges::count(names, *last) == 0)
      bad_input("carry",
                fmt::format("--carry gives the input {} the output {}, which the model lacks",
                            in_quotes(name), in_quotes(*last)),
                "write names that match only the inputs that are carried");
  }
}

}  // namespace

void apply_port_options(const BuildOptions& options, std::vector<DeclaredInput>& inputs) {
  for (DeclaredInput& input : inputs) {
    if (options.values.contains(input.name)) continue;
    input.type = port_type(options, input.name, input.type, true);
    input.shape = in_port_order(input.shape, input_order(options, input.name, input.shape));
  }
}

Declaration with_port_layout(const BuildOptions& options, Declaration input) {
  if (!input.shape) return input;
  Ints sizes;
  for (const DeclaredSize& each : *input.shape) sizes.push_back(std::max<std::int64_t>(each.size, -1));
  input.shape = in_port_order(*input.shape, input_order(options, input.name, sizes));
  return input;
}

Graph import_with_ports(const ModelFile& model, const BuildOptions& options,
                        const std::function<Graph(const BuildOptions&)>& import) {
  if (options.io_types.empty() && options.io_layouts.empty() && options.carry.empty()) return import(options);
  BuildOptions for_model = options;
  std::map<std::string, Ints> orders;
  for (const DeclaredInput& input : declared_inputs(model)) {
    const Ints& order = orders[input.name] = input_order(options, input.name, input.shape);
    for (InputShapes* shapes : {&for_model.shapes, &for_model.min_shapes, &for_model.max_shapes})
      for (auto& [name, shape] : *shapes)
        if (name == input.name || name.empty()) shape = in_port_order(shape, moving_back(order));
  }
  Graph graph = import(for_model);
  check_port_names(graph, options.io_types, "--io-type");
  check_port_names(graph, options.io_layouts, "--io-layout");
  check_carry(graph, options);
  for (const ValueId input : graph.inputs()) {
    const Value& value = graph.value(input);
    convert_input(graph, input, port_type(options, value.name, value.type.element, true), orders[value.name]);
  }
  for (int index = 0; index < std::ssize(graph.outputs()); ++index)
    convert_output(graph, index, options, orders);
  return graph;
}

}  // namespace pumice::onnx
