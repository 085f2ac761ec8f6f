#include "targets/dla/jetson/layer_limits.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <limits>

#include "base/text.h"
#include "passes/rewriting.h"
#include "targets/dla/profiles/operators.h"

namespace pumice::dla {

const Rule kLimitRule(
    "dla-limit",
    "Each kind of layer has limits on a Jetson's DLA: on its window, stride, padding, axes and "
    "operands. docs/dla.md lists them.");

namespace {

class LayerLimits {
 public:
  LayerLimits(const Graph& graph, const Cut& cut, const Source& source, const Profile& profile)
      : graph_(graph), cut_(cut), source_(source), profile_(profile) {}

  std::vector<Decision> broken() {
    const Node& last = graph_.node(cut_.nodes.back());
    if (source_.op_type == "Resize" || source_.op_type == "Upsample") check_resize();
    if (source_.op_type == "Reshape" || source_.op_type == "Transpose") check_shuffle(last);
    if (source_.op_type == "Clip") check_clip(graph_.node(cut_.nodes.front()));
    if (source_.op_type == "PRelu" || source_.op_type == "BatchNormalization")
      require(cut_.inputs.size() <= 1, "its parameters are computed; the DLA needs them constant");
    for (const NodeId id : cut_.nodes) {
      const Node& node = graph_.node(id);
      if (is_product(node))
        require(graph_.constant(node.inputs[1]) && graph_.constant(node.inputs[2]),
                "its weights or its bias are computed; the DLA needs them constant");
      std::visit([&](const auto& op) { check(node, op); }, node.op);
    }
    return std::move(broken_);
  }

 private:
  Ints shape_of(ValueId value) const { return static_sizes(graph_.type(value).shape); }

  bool require(bool holds, std::string_view why, std::string fix = {}) {
    if (!holds)
      broken_.push_back(
          kLimitRule.declined(fmt::format("{}: {}", source_text(source_), why), std::move(fix)));
    return holds;
  }

  void require_range(std::string_view what, const Ints& sizes, std::int64_t low, std::int64_t high,
                     std::string fix = {}) {
    require(std::all_of(sizes.begin(), sizes.end(),
                        [&](std::int64_t size) { return low <= size && size <= high; }),
            fmt::format("its {} is {}; the DLA takes {}", what, shape_text(sizes),
                        low == high ? fmt::format("only {}", low) : fmt::format("{} to {}", low, high)),
            std::move(fix));
  }

  bool require_4d(ValueId value, std::string fix = {}) {
    return require(graph_.type(value).rank() == 4,
                   fmt::format("{} is {}; the DLA has this layer only in 4-D", value_text(graph_, value),
                               shape_text(shape_of(value))),
                   std::move(fix));
  }

  /// For each axis, the wider of its two sides.
  static Ints widest_pads(const Window& window, const Shape& overhang = {}) {
    Ints pads;
    for (std::size_t axis = 0; axis < window.strides.size(); ++axis) {
      const std::int64_t end =
          window.pads_end[axis].value() + (overhang.empty() ? 0 : overhang[axis].value());
      pads.push_back(std::max(window.pads_begin[axis].value(), end));
    }
    return pads;
  }

  Ints filter_of(const Node& node) const {
    const Ints weights = shape_of(node.inputs[1]);
    return {weights.begin() + 2, weights.end()};
  }

  template <class Primitive>
  void check(const Node& /*node*/, const Primitive& /*op*/) {}

  void check(const Node& node, const Conv& conv) {
    if (!require_4d(node.inputs[0], "export it as a 2-D convolution, with a height of 1")) return;
    const Ints filter = filter_of(node), pads = widest_pads(conv.window);
    require_range("filter", filter, 1, 32);
    require_range("stride", conv.window.strides, 1, 8);
    require_range("dilation", conv.window.dilations, 1, 32);
    require(
        pads[0] < std::min<std::int64_t>(filter[0], 32) && pads[1] < std::min<std::int64_t>(filter[1], 32),
        fmt::format("its padding is {}; the DLA takes 0 to 31, and less than the filter, which is {}",
                    shape_text(pads), shape_text(filter)));
  }

  void check(const Node& node, const ConvTranspose& op) {
    if (!require_4d(node.inputs[0])) return;
    const Ints filter = filter_of(node);
    for (const auto& [what, sizes] : {std::pair("filter", filter), std::pair("stride", op.window.strides)}) {
      const auto [shorter, longer] = std::minmax(sizes[0], sizes[1]);
      if (shorter != 1 || (longer != 64 && longer != 96 && longer != 128)) require_range(what, sizes, 1, 32);
      require(
          shorter != longer || shorter < 23 || shorter > 32,
          fmt::format("its {} is {}; squares of 23 to 32 are disabled on the DLA", what, shape_text(sizes)));
    }
    require_range("dilation", op.window.dilations, 1, 1);
    require_range("number of groups", {op.groups}, 1, 1);
    const Shape none(2);
    require(op.window.pads_begin == none && op.window.pads_end == none,
            fmt::format(
                "it cuts {} from the start of its result and {} from the end; the DLA takes no padding",
                shape_text(static_sizes(op.window.pads_begin)), shape_text(static_sizes(op.window.pads_end))),
            "leave the padding out, and crop the result with a Slice");
  }

  void check(const Node& node, const MatMul& /*op*/) {
    if (!graph_.constant(node.inputs[1])) return;
    require(graph_.type(node.inputs[1]).rank() == 2,
            "it has a stack of matrices as weights; the DLA takes one");
    require(!graph_.node(cut_.nodes.front()).as<Transpose>(),
            "it transposes its input, which the DLA does not");
  }

  void check(const Node& node, const Pool& pool) {
    if (!require_4d(node.inputs[0])) return;
    require_range("window", pool.filter, 1, 8, "use several smaller pools, as `pumice dla-prepare` does");
    require_range("stride", pool.window.strides, 1, 16);
    require_range("dilation", pool.window.dilations, 1, 1);
    require_range("padding", widest_pads(pool.window, pool.overhang), 0, 7);
    if (pool.reducer == Reducer::Mean && profile_.jetpack->release == Release::Trt7)
      require(pool.overhang == Shape(2) && (pool.mean_counts_padding || widest_pads(pool.window) == Ints(2)),
              "it leaves its padding out of the average; in JetPack 4.4.1 the DLA counts it",
              "export it with count_include_pad=1 and no ceil_mode, if accuracy allows");
  }

  void check(const Node& /*node*/, const Reduce& reduce) {
    require(std::ranges::count(reduce.axes, 0) == 0, "it reduces over the batch, which the DLA does not");
  }

  void check(const Node& node, const Concat& concat) {
    const int channels = std::max(graph_.type(node.output()).rank() - 3, 1);
    require(concat.axis == channels,
            fmt::format("it joins along axis {}; the DLA joins only the channels, axis {}", concat.axis,
                        channels));
  }

  void check(const Node& node, const Slice& slice) {
    if (!require_4d(node.inputs[0])) return;
    require_range("step", slice.steps, 1, 1, "take every other pixel with a strided Conv");
    require(slice.sizes[0] == graph_.type(node.inputs[0]).shape[0],
            "it slices the batch, which the DLA does not");
  }

  void check(const Node& node, const Softmax& softmax) {
    const Ints shape = shape_of(node.output());
    if (!require(softmax.axis != 0, "it runs along the batch, which the DLA does not")) return;
    const bool is_only_axis = element_count(std::span(shape).subspan(1)) == shape[softmax.axis];
    if (profile_.jetpack->release == Release::Trt85) {
      require(
          is_only_axis && shape[0] == 1,
          fmt::format("its input is {}; in JetPack 5.1.1 all axes but its own must be 1", shape_text(shape)));
    } else if (!is_only_axis) {
      require_range("axis, beside others that are not 1,", {shape[softmax.axis]}, 1, 1024);
    }
  }

  void check(const Node& /*node*/, const Loops& loops) {
    if (source_.op_type != "LRN") return;
    const std::int64_t window = loops.reduced.front().value();
    require(window >= 3 && window <= 9 && window % 2 == 1,
            fmt::format("its window is {}; the DLA takes 3, 5, 7 or 9", window));
  }

  void check_power(const Node& node, const Expr& expr) {
    const bool has_constant = std::ranges::count(expr.terms, ScalarOp::Constant, &Term::op) > 0 ||
                              std::ranges::any_of(node.inputs, [&](ValueId input) {
                                return static_cast<bool>(graph_.constant(input));
                              });
    require(has_constant || std::ranges::count(expr.terms, ScalarOp::Pow, &Term::op) == 0,
            "both of its operands are computed; the DLA needs one of them constant");
  }

  /// JetPack 4's element-wise layer broadcasts nothing. Only its scale layer, a batch norm, does.
  bool check_whole_operands(const Node& node, const Expr& expr) {
    constexpr std::array<std::string_view, 5> kElementWise{"Add", "Sum", "Mul", "Max", "Min"};
    if (profile_.jetpack->release != Release::Trt7 || std::ranges::count(kElementWise, source_.op_type) == 0)
      return true;
    const Ints result = shape_of(node.output());
    const std::int64_t sample = element_count(std::span(result).subspan(1));
    std::optional<Ints> smaller;
    if (sample > 1 && std::ranges::count(expr.terms, ScalarOp::Constant, &Term::op) > 0) smaller = Ints();
    for (const ValueId input : node.inputs)
      if (element_count(shape_of(input)) < sample * (graph_.constant(input) ? 1 : result[0]))
        smaller = shape_of(input);
    return require(
        !smaller,
        fmt::format("it broadcasts {} to {}; in JetPack 4 the DLA takes only operands of one shape",
                    shape_text(smaller.value_or(Ints())), shape_text(result)),
        "`pumice dla-prepare` folds a constant into the convolution before it, or makes it a batch "
        "norm; or use JetPack 5.1.1");
  }

  /// An operand is whole, or has one value for each channel, or one for each sample.
  void check(const Node& node, const Pointwise& op) {
    check_power(node, op.expr);
    const Ints result = shape_of(node.output());
    if (result.size() < 2 || !check_whole_operands(node, op.expr)) return;
    const auto channel_axis = std::max<std::ptrdiff_t>(std::ssize(result) - 3, 1);
    for (const ValueId input : node.inputs) {
      Ints shape = shape_of(input);
      shape.insert(shape.begin(), result.size() - shape.size(), 1);
      const bool has_batch = graph_.constant(input) || shape[0] == result[0];
      const std::int64_t count = element_count(std::span(shape).subspan(1));
      require(
          has_batch && (count == shape[channel_axis] || count == element_count(std::span(result).subspan(1))),
          fmt::format(
              "it broadcasts {} to {}; the DLA takes a whole tensor, one value for each channel, or one "
              "value",
              shape_text(shape), shape_text(result)));
    }
  }

  void check_clip(const Node& node) {
    if (!node.as<Pointwise>() ||
        !require(cut_.inputs.size() <= 1, "its bounds are computed; the DLA needs them constant"))
      return;
    constexpr double kNone = std::numeric_limits<double>::infinity();
    double low = -kNone, high = kNone;
    const std::vector<Term>& terms = node.as<Pointwise>()->expr.terms;
    for (const Term& term : terms) {
      if (term.op != ScalarOp::Max && term.op != ScalarOp::Min) continue;
      for (const int argument : term.args)
        if (terms[argument].op == ScalarOp::Constant)
          (term.op == ScalarOp::Max ? low : high) = terms[argument].real;
    }
    const bool is_open = high >= std::numeric_limits<float>::max();
    require(low == 0 && (is_open || (1 <= high && high <= 127)),
            fmt::format("it clips to [{:g}, {:g}]; the DLA clips from 0 to a bound of 1 to 127", low, high));
  }

  void check_shuffle(const Node& node) {
    const std::string fix =
        "stay in 4-D; `pumice dla-prepare` folds channel shuffles into weights, and makes a "
        "flattened product a Conv";
    const ValueId input = graph_.node(cut_.nodes.front()).inputs[0];
    if (!require_4d(input, fix) || !require_4d(node.output(), fix)) return;
    const auto* transpose = node.as<Transpose>();
    require(
        transpose != nullptr ? transpose->order[0] == 0 : shape_of(input)[0] == shape_of(node.output())[0],
        "it moves or changes the batch, which the DLA does not");
  }

  void check_resize() {
    const Node& node = graph_.node(cut_.nodes.front());
    if (const std::optional<Decision> obstacle = why_not_resize_form(source_)) broken_.push_back(*obstacle);
    if (cut_.inputs.empty() || !require_4d(cut_.inputs[0])) return;
    const Ints from = shape_of(cut_.inputs[0]), to = shape_of(graph_.node(cut_.nodes.back()).output());
    const bool is_nearest = !selected_inputs(graph_, node).empty();
    const std::int64_t most = is_nearest ? 32 : 4;
    const auto is_whole = [&](int axis) {
      return from[axis] > 0 && to[axis] % from[axis] == 0 && to[axis] <= most * from[axis];
    };
    require(from[0] == to[0] && from[1] == to[1] && is_whole(2) && is_whole(3),
            fmt::format(
                "it resizes {} to {}; the DLA enlarges only the height and the width, by whole factors of up "
                "to {}",
                shape_text(from), shape_text(to), most));
  }

  const Graph& graph_;
  const Cut& cut_;
  const Source& source_;
  const Profile& profile_;
  std::vector<Decision> broken_;
};

}  // namespace

std::vector<Decision> layer_limits(const Graph& graph, const Cut& cut, const Source& source,
                                   const Profile& profile) {
  return LayerLimits(graph, cut, source, profile).broken();
}

}  // namespace pumice::dla
