#include "runtime/inputs.h"

#include <algorithm>

#include "base/errors.h"
#include "base/text.h"

namespace pumice {
namespace {

std::vector<std::string> plan_input_names(const Plan& plan) {
  std::vector<std::string> names;
  for (const Port& port : plan.inputs) names.push_back(port.name);
  return names;
}

std::string quoted_input_list(std::span<const std::string> names) {
  std::vector<std::string> quoted;
  for (const std::string& name : names) quoted.push_back(in_quotes(name));
  return quoted.empty() ? "none" : join(quoted, ", ");
}

/// Reads the symbols off the inputs' shapes.
class SymbolBinder {
 public:
  explicit SymbolBinder(const Plan& plan) : plan_(plan), set_by_(plan.symbols.size()) {
    for (const Symbol& symbol : plan.symbols) values_.push_back(symbol.from_data ? symbol.max : symbol.opt);
  }

  void bind(const Port& port, const Ints& shape) {
    if (shape.size() != port.type.shape.size()) wrong_shape(port, shape);
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (const auto symbol = port.type.shape[axis].as_symbol()) bind_symbol(*symbol, port, shape, axis);
    }
  }

  /// Once every input is bound.
  void check(const Port& port, const Ints& shape) const {
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (port.type.shape[axis].evaluate(values_) != shape[axis]) wrong_shape(port, shape);
    }
  }

  const Ints& values() const { return values_; }

 private:
  void bind_symbol(int index, const Port& port, const Ints& shape, std::size_t axis) {
    const Symbol& symbol = plan_.symbols[index];
    const std::int64_t size = shape[axis];
    if (size < symbol.min || size > symbol.max) {
      bad_input("input-shape",
                fmt::format("the input {} is {}, but the engine takes {} to {} on axis {} ({})",
                            in_quotes(port.name), shape_text(shape), symbol.min, symbol.max, axis,
                            printable(symbol.name)),
                "stay in that range, or build the engine with a wider --min-shape and --max-shape");
    }
    if (set_by_[index] != nullptr && values_[index] != size) {
      bad_input("input-shape",
                fmt::format("the input {} is {}, which makes {} {}, but {} has already made it {}",
                            in_quotes(port.name), shape_text(shape), in_quotes(symbol.name), size,
                            in_quotes(set_by_[index]->name), values_[index]),
                "give that dimension the same size wherever the model names it");
    }
    values_[index] = size;
    set_by_[index] = &port;
  }

  [[noreturn]] void wrong_shape(const Port& port, const Ints& shape) const {
    wrong_input_shape(port.name, printable(shape_text(port.type.shape, plan_.symbols)), shape);
  }

  const Plan& plan_;
  Ints values_;
  std::vector<const Port*> set_by_;
};

void check_input_count(const Plan& plan, std::size_t count) {
  if (count == plan.inputs.size()) return;
  bad_input("input-count",
            fmt::format("the number of inputs is {}, but the engine takes {}", count, plan.inputs.size()),
            "give these, in this order: " + quoted_input_list(plan_input_names(plan)));
}

void check_not_null(const Buffer& buffer, std::string_view role, const std::string& name) {
  if (buffer.data != nullptr || bytes_of(buffer) == 0) return;
  bad_input("buffer-null", fmt::format("the buffer of the {} {} is null", role, in_quotes(name)),
            fmt::format("give it {} bytes", bytes_of(buffer)));
}

bool buffers_overlap(const Buffer& a, const Buffer& b) {
  const auto start_a = reinterpret_cast<std::uintptr_t>(a.data),
             start_b = reinterpret_cast<std::uintptr_t>(b.data);
  return std::max(start_a, start_b) < std::min(start_a + bytes_of(a), start_b + bytes_of(b));
}

void check_shape_conditions(const Plan& plan, std::span<const Ints> inputs, const Ints& symbol_values) {
  for (const ShapeCondition& condition : plan.conditions) {
    const std::int64_t a = condition.a.evaluate(symbol_values), b = condition.b.evaluate(symbol_values);
    if (a == b || (condition.is_window && a > b)) continue;
    std::vector<std::string> shapes;
    for (std::size_t i = 0; i < inputs.size(); ++i)
      shapes.push_back(in_quotes(plan.inputs[i].name) + " is " + shape_text(inputs[i]));
    if (condition.is_window)
      bad_input("input-shape",
                fmt::format("where {}, the node {} gets a padded size of {}, and its window is {}",
                            join(shapes, " and "), in_quotes(condition.node), a, b),
                "give a larger input");
    bad_input("input-shape",
              fmt::format("where {}, the node {} gets the sizes {} and {}, which must be equal",
                          join(shapes, " and "), in_quotes(condition.node), a, b),
              "use sizes that the model accepts, such as multiples of its total stride");
  }
}

}  // namespace

void check_input_type(const std::string& name, DataType expected, DataType given) {
  if (given == expected) return;
  bad_input("input-type",
            fmt::format("the input {} is {}, but the model takes {}", in_quotes(name), name_of(given),
                        name_of(expected)),
            fmt::format("convert it to {0} (in NumPy, `array.astype(\"{0}\")`)", name_of(expected)));
}

void wrong_input_shape(const std::string& name, const std::string& expected, const Ints& given) {
  bad_input("input-shape",
            fmt::format("the input {} is {}, but {} is needed", in_quotes(name), shape_text(given), expected),
            "give a tensor of that shape; where the model leaves a size open, --shape, --min-shape and "
            "--max-shape choose it when the engine is built");
}

void unknown_input(const std::string& name, std::span<const std::string> known) {
  bad_input("input-name", fmt::format("the model has no input {}", in_quotes(name)),
            "use one of its inputs: " + quoted_input_list(known));
}

Ints bind_shapes(const Plan& plan, std::span<const Ints> shapes) {
  check_input_count(plan, shapes.size());
  SymbolBinder binder(plan);
  for (std::size_t i = 0; i < shapes.size(); ++i) binder.bind(plan.inputs[i], shapes[i]);
  for (std::size_t i = 0; i < shapes.size(); ++i) binder.check(plan.inputs[i], shapes[i]);
  check_shape_conditions(plan, shapes, binder.values());
  return binder.values();
}

Ints bind_inputs(const Plan& plan, std::span<const Tensor> inputs) {
  std::vector<Buffer> buffers;
  for (const Tensor& input : inputs) buffers.push_back({input.bytes().data(), input.type(), input.shape()});
  return bind_inputs(plan, buffers);
}

Ints bind_inputs(const Plan& plan, std::span<const Buffer> inputs) {
  check_input_count(plan, inputs.size());
  std::vector<Ints> shapes;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    check_input_type(plan.inputs[i].name, plan.inputs[i].type.element, inputs[i].type);
    shapes.push_back(inputs[i].shape);
  }
  return bind_shapes(plan, shapes);
}

std::vector<Ints> output_shapes(const Plan& plan, const Ints& symbol_values) {
  std::vector<Ints> shapes;
  for (const Port& output : plan.outputs) {
    std::vector<int> used;
    for (const Dim& size : output.type.shape) size.list_symbols(used);
    if (std::any_of(used.begin(), used.end(), [&](int symbol) { return plan.symbols.at(symbol).from_data; }))
      unsupported(
          "shape-from-data",
          fmt::format("the shape of the output {} ({}) depends on the data, so no buffer can be given "
                      "for it beforehand",
                      in_quotes(output.name), printable(shape_text(output.type.shape, plan.symbols))),
          "use run(), which makes its outputs, or export the model with outputs of a fixed size");
    shapes.push_back(evaluate(output.type.shape, symbol_values));
  }
  return shapes;
}

std::size_t bytes_of(const Buffer& buffer) { return element_count(buffer.shape) * size_of(buffer.type); }

void check_buffers(const Plan& plan, std::span<const Buffer> inputs, std::span<const Buffer> outputs,
                   const Ints& symbol_values) {
  const std::vector<Ints> shapes = output_shapes(plan, symbol_values);
  if (outputs.size() != shapes.size())
    bad_input(
        "output-count",
        fmt::format("the number of outputs is {}, but the engine writes {}", outputs.size(), shapes.size()),
        "give a buffer for each of the engine's outputs, in its order");
  for (std::size_t i = 0; i < inputs.size(); ++i) check_not_null(inputs[i], "input", plan.inputs[i].name);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Port& port = plan.outputs[i];
    if (outputs[i].type != port.type.element || outputs[i].shape != shapes[i])
      bad_input("output-buffer",
                fmt::format("the buffer of the output {} is {} {}, but these inputs make it {} {}",
                            in_quotes(port.name), name_of(outputs[i].type), shape_text(outputs[i].shape),
                            name_of(port.type.element), shape_text(shapes[i])),
                "give a buffer of that type and shape, which output_shapes() tells");
    check_not_null(outputs[i], "output", port.name);
    for (std::size_t other = 0; other < i; ++other)
      if (buffers_overlap(outputs[i], outputs[other]))
        bad_input("output-buffer",
                  fmt::format("the buffers of the outputs {} and {} overlap",
                              in_quotes(plan.outputs[other].name), in_quotes(port.name)),
                  "give each output memory of its own");
  }
}

void check_specialised_value(const NamedTensors& specialised, const std::string& name, const Tensor& given) {
  const auto built = specialised.find(name);
  if (built == specialised.end()) return;
  const Tensor& value = built->second;
  if (value.count() == given.count() && value.bytes().text() == given.cast(value.type()).bytes().text())
    return;
  bad_input("input-value",
            fmt::format("the engine was built for another value of the input {}", in_quotes(name)),
            fmt::format("build it again with --value {}=...", printable(name)));
}

bool takes_shapes(const Plan& plan, std::span<const Ints> shapes) {
  const auto is_in_range = [&](const Port& input, const Ints& shape) {
    return std::ranges::equal(input.type.shape, shape, [&](const Dim& size, std::int64_t given) {
      return given >= size.lower_bound(plan.symbols) && given <= size.upper_bound(plan.symbols);
    });
  };
  if (!std::ranges::equal(plan.inputs, shapes, is_in_range)) return false;
  try {
    if (!plan.symbols.empty()) bind_shapes(plan, shapes);
    return true;
  } catch (const Error& error) {
    if (error.id() != "input-shape") throw;
    return false;
  }
}

std::vector<Tensor> order_inputs(const Plan& plan, const NamedTensors& specialised,
                                 const NamedTensors& given) {
  const std::vector<std::string> names = plan_input_names(plan);
  for (const auto& [name, tensor] : given) {
    if (std::find(names.begin(), names.end(), name) == names.end() && !specialised.contains(name))
      unknown_input(name, names);
    check_specialised_value(specialised, name, tensor);
  }
  std::vector<Tensor> ordered;
  std::vector<std::string> missing;
  for (const std::string& name : names) {
    const NamedTensors& source = given.contains(name) ? given : specialised;
    if (source.contains(name)) {
      ordered.push_back(source.at(name));
    } else {
      missing.push_back(name);
    }
  }
  if (!missing.empty()) {
    bad_input("input-missing", "no tensor was given for " + quoted_input_list(missing),
              "give one for each input: " + quoted_input_list(names));
  }
  return ordered;
}

}  // namespace pumice
