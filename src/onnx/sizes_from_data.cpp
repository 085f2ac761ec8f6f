#include "onnx/sizes_from_data.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "onnx/follow_numbers.h"
#include "onnx/value_ranges.h"

namespace pumice::onnx {
namespace {

const Rule kSizeFromDataRule(
    "size-from-data",
    "A size that is computed from values as the model runs has room for the most that it can be. Where that "
    "is unknown or very large the room is a guess, which --max-shape NAME=N replaces. An engine that holds "
    "its "
    "model is built again by a run that needs more.");

constexpr int kDeepestElementSearch = 32;
/// A known bound gives the room, unless it is more than so many times the guess.
constexpr double kMostRoomOverGuess = 4;

class ElementTracer {
 public:
  const std::vector<Element>& trace(Array x, int depth) {
    const auto [entry, is_new] = found_.try_emplace({x.builder, x.id});
    std::vector<Element>& elements = entry->second;
    if (!is_new) return elements;
    const std::optional<KnownNumbers> known = x.builder->known_numbers(x);
    for (std::int64_t i = 0; i < x.type().count().value(); ++i)
      elements.push_back({known ? std::optional((*known)[i]) : std::nullopt, x, i});
    if (known || depth > kDeepestElementSearch) return elements;
    if (const std::optional<Array> outer = x.builder->outer_value(x)) {
      elements = trace(*outer, depth + 1);
    } else if (const std::optional<NodeId> producer = x.builder->graph().producer(x.id)) {
      trace_node(*x.builder, x.builder->graph().node(*producer), depth + 1, elements);
    }
    return elements;
  }

 private:
  void trace_node(Builder& builder, const Node& node, int depth, std::vector<Element>& results) {
    const auto is_small = [&](ValueId id) {
      const Type& type = builder.graph().type(id);
      return is_static(type.shape) && type.count().value() <= kSmallTensor;
    };
    if (!std::ranges::all_of(node.inputs, is_small)) return;
    if (node.as<Pointwise>()) return trace_pointwise(builder, node, depth, results);
    if (!is_followed_move(node)) return;
    std::vector<Element> pool;
    std::vector<KnownNumbers> places;
    for (const ValueId input : node.inputs) {
      places.emplace_back();
      for (const Element& element : trace({&builder, input}, depth)) {
        places.back().push_back({std::ssize(pool)});
        pool.push_back(element);
      }
    }
    const std::optional<KnownNumbers> moved = follow_move(builder, node, places);
    for (std::size_t i = 0; moved && i < results.size(); ++i) results[i] = pool[(*moved)[i].integer.value()];
  }

  void trace_pointwise(Builder& builder, const Node& node, int depth, std::vector<Element>& results) {
    const Expr& expr = node.as<Pointwise>()->expr;
    const Type& type = builder.graph().type(node.output());
    if (expr.terms.size() == 2 && expr.result().op == ScalarOp::Cast && type.element == DataType::Int64 &&
        is_signed_integer(builder.graph().type(node.inputs[0]).computed_as())) {
      results = trace({&builder, node.inputs[0]}, depth);
      return;
    }
    for (Element& result : results) {
      KnownNumbers operands;
      for (const ValueId id : node.inputs) {
        const Array input{&builder, id};
        const Element& operand =
            trace(input, depth)[broadcast_position(result.position, type.shape, input.shape())];
        if (operand.known) operands.push_back(*operand.known);
      }
      if (operands.size() == node.inputs.size()) result.known = follow_expr(builder, expr, operands);
      if (result.known && result.known->real) result.known->real = result.known->real->rounded(type.element);
    }
  }

  std::map<std::pair<const Builder*, ValueId>, std::vector<Element>> found_;
};

constexpr std::int64_t kSmallestGuess = 1;

/// All the sizes of one tensor together get about a million elements.
std::int64_t guessed_room(const Builder& builder, const SizeHint& hint) {
  constexpr int kBitsForTensor = 20, kMostBits = 11;
  const int bits = std::min(kBitsForTensor / std::max(hint.factors, 1), kMostBits);
  const std::int64_t guess = std::int64_t{1} << bits >> builder.import().guess_halvings;
  return std::min(std::max({guess, kSmallestGuess, hint.likely}), hint.most);
}

std::optional<std::int64_t> given_size(const Builder& builder, const InputShapes& given,
                                       const SizeHint& hint) {
  const auto found = given.find(builder.name_of_size(hint.what));
  return found == given.end() ? std::nullopt : std::optional(found->second.front());
}

/// The flags that would make the value a constant, if small inputs decide it.
std::string flags_that_fix(Builder& builder, Array value) {
  std::vector<std::string> flags;
  for (const Array& input : builder.model_inputs_of(value).value_or(Arrays())) {
    if (!is_static(input.shape()) || input.type().count().value() > kSmallTensor) return {};
    flags.push_back(fmt::format("--value {}=...", printable(input.builder->graph().value(input.id).name)));
  }
  return join(flags, " ");
}

Dim new_size(Array value, const SizeHint& hint) {
  Builder& builder = *value.builder;
  const ValueRange range = value_range(value);
  const double bound = std::clamp(range.high, 0.0, static_cast<double>(hint.most));
  const bool is_bounded = bound <= kMostRoomOverGuess * static_cast<double>(guessed_room(builder, hint));
  const std::optional<std::int64_t> given = given_size(builder, builder.import().options.max_shapes, hint);
  const std::int64_t room = is_bounded && !given ? static_cast<std::int64_t>(bound) : room_for(builder, hint);

  Dim size = builder.size_from_data(hint.what, room);
  Symbol& symbol = builder.import().symbols.back();
  symbol.min = std::min<std::int64_t>(range.low >= 1 ? 1 : 0, room);
  // A guess is generous, so kernels are chosen for less.
  const std::int64_t typical = is_bounded || given ? room : std::max(room / 4, hint.likely);
  symbol.opt = std::clamp(given_size(builder, builder.import().options.shapes, hint).value_or(typical),
                          symbol.min, room);
  const std::string why = fmt::format("the engine has room for {} in {}, {}", room, in_quotes(symbol.name),
                                      given        ? "as given"
                                      : is_bounded ? "the most that it can be"
                                                   : "as a guess");
  builder.import().computed_sizes[*size.as_symbol()] = flags_that_fix(builder, value);
  if (!given && !is_bounded && guessed_room(builder, hint) > std::max(kSmallestGuess, hint.likely))
    builder.import().generous_sizes.insert(*size.as_symbol());
  builder.record(kSizeFromDataRule.applied(why));
  builder.add(NonZero{size}, {convert(value, DataType::Int64)});
  return size;
}

}  // namespace

Array Element::value_in(Builder& builder) const {
  if (known && !known->real) return int64_scalar(builder, known->integer);
  const Array whole = builder.capture(source);
  if (whole.type().count() == 1) return to_scalar(whole);
  return to_scalar(slice_axis(reshape(whole, {whole.type().count()}), 0, position, 1));
}

std::vector<Element> elements_of(Array x) { return ElementTracer().trace(x, 0); }

std::int64_t room_for(const Builder& builder, const SizeHint& hint) {
  const BuildOptions& options = builder.import().options;
  const std::int64_t typical = given_size(builder, options.shapes, hint).value_or(0);
  return std::min(
      given_size(builder, options.max_shapes, hint).value_or(std::max(guessed_room(builder, hint), typical)),
      hint.most);
}

Dim size_of_element(Builder& builder, const Element& element, const SizeHint& hint) {
  if (element.known && !element.known->real) return element.known->integer;
  const auto key = std::pair(builder.capture(element.source).id, element.position);
  if (!builder.sizes_of_elements.contains(key))
    builder.sizes_of_elements[key] = new_size(element.value_in(builder), hint);
  return builder.sizes_of_elements.at(key);
}

Dim size_of_value(Array value, const SizeHint& hint) {
  return size_of_element(*value.builder, elements_of(to_scalar(value)).front(), hint);
}

Shape sizes_in(Array list, const Shape& likely) {
  Builder& builder = *list.builder;
  const std::vector<Element> elements = elements_of(list);
  const auto unknown = std::ranges::count_if(elements, [](const Element& element) { return !element.known; });
  Shape sizes;
  for (std::size_t i = 0; i < elements.size(); ++i) {
    const SizeHint hint{elements.size() == 1 ? "size" : fmt::format("size{}", i), static_cast<int>(unknown),
                        i < likely.size() ? builder.most(likely[i]) : 0};
    sizes.push_back(size_of_element(builder, elements[i], hint));
  }
  return sizes;
}

Dim as_size(Array count, const Dim& most) {
  Builder& builder = *count.builder;
  if (const std::optional<Shape> known = builder.known_dims(to_scalar(count))) return known->front();
  Formula f(count);
  const Scalar wanted = cast(f(to_scalar(count)), DataType::Int64);
  const Scalar size = checked(clamp(wanted, 0, f.size(most, DataType::Int64)), f.is_inside(wanted, most + 1),
                              RunCheck::SizeInRange);
  return size_of_value(f.pointwise(size), {.likely = builder.most(most), .most = builder.most(most)});
}

}  // namespace pumice::onnx
