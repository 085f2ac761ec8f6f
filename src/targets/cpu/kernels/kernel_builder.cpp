#include "targets/cpu/kernels/kernel_builder.h"

#include "base/errors.h"
#include "base/text.h"
#include "targets/cpu/arena.h"
#include "targets/cpu/loops/loop_nest.h"
#include "targets/cpu/rules.h"

namespace pumice::cpu {

Tensor DerivedConstants::get(const Node& node, const std::string& key, const std::function<Tensor()>& make) {
  const std::lock_guard lock(mutex_);
  const auto found = made_.find({&node, key});
  return found != made_.end() ? found->second : made_.emplace(std::pair(&node, key), make()).first->second;
}

Scalar with_epilogue(ExprBuilder& e, Scalar accumulator, const Expr& epilogue) {
  if (epilogue.empty()) return accumulator;
  return e.splice(epilogue, [&](const Term& term, std::span<const Scalar> /*args*/) {
    return term.op == ScalarOp::Accumulator ? std::optional(accumulator) : std::nullopt;
  });
}

View KernelBuilder::input(int index) {
  const View& view = site_.inputs[index];
  if (!view.quantization || view.quantization->scales.size() == 1) return view;
  const Tensor* codes = constant_input(index);
  ensure(codes != nullptr, "only a constant may have several scales");
  return constant(site_.constants.get(node(), fmt::format("input {}", index),
                                      [&] { return decode(*codes, graph().type(node().inputs[index])); }));
}

std::vector<View> KernelBuilder::inputs_of(const Expr& expr) {
  std::vector<View> inputs(site_.inputs.size());
  for (const Term& term : expr.terms)
    if (term.op == ScalarOp::Operand || term.op == ScalarOp::Load) inputs[term.index] = input(term.index);
  return inputs;
}

View KernelBuilder::view_of_owned(std::shared_ptr<const void> owner, std::byte* data, DataType element,
                                  const Ints& sizes) {
  const auto base = std::make_shared<std::byte*>(data);
  kernel_.owned.insert(kernel_.owned.end(), {std::move(owner), base});
  const Shape strides = dense_strides(to_shape(sizes), row_major(static_cast<int>(sizes.size())));
  return {.base = base.get(), .element = element, .sizes = sizes, .strides = static_sizes(strides)};
}

View KernelBuilder::temporary(DataType element, const Ints& sizes, const AxisOrder& order) {
  const std::int64_t bytes = element_count(sizes) * size_of(element);
  View view{
      .base = site_.workspace, .byte_offset = kernel_.workspace_bytes, .element = element, .sizes = sizes};
  if (site_.guarded && !site_.describes_only) {
    const auto arena = std::make_shared<Arena>(bytes, true);
    view = view_of_owned(arena, arena->buffer(0), element, sizes);
    guard_checks_.emplace_back([arena, name = node().origin.name()] {
      if (arena->overrun()) wrote_out_of_bounds("a temporary of " + in_quotes(name));
    });
  } else {
    kernel_.workspace_bytes += round_up(bytes, 64);
  }
  view.strides = static_sizes(dense_strides(to_shape(sizes), order));
  return view;
}

View KernelBuilder::constant(const Tensor& tensor) {
  return view_of_owned(std::make_shared<Tensor>(tensor), tensor.bytes().data(), tensor.type(),
                       tensor.shape());
}

View KernelBuilder::derived(const std::string& key, DataType element, const Ints& sizes,
                            const std::function<void(const Tensor&)>& fill) {
  if (site_.describes_only) return view_of_owned(nullptr, nullptr, element, sizes);
  return constant(site_.constants.get(node(), key, [&] {
    Tensor made(element, sizes);
    fill(made);
    return made;
  }));
}

void KernelBuilder::map(const Expr& expr, std::vector<View> inputs, const View& output) {
  then(compile_loops(
      {output.sizes, expr, std::move(inputs), output, std::nullopt, site_.symbols, node().origin.name()}));
}

void KernelBuilder::fold(ScalarOp combine, const Expr& expr, const Ints& reduced, std::vector<View> inputs,
                         const View& totals) {
  Ints extents = totals.sizes;
  extents.insert(extents.end(), reduced.begin(), reduced.end());
  then(compile_loops(
      {extents, expr, std::move(inputs), totals, combine, site_.symbols, node().origin.name()}));
}

void KernelBuilder::copy(const View& from, const View& to) {
  map(identity_expr(from.computed_as()), {from}, to);
}

void KernelBuilder::finish_with(const Expr& epilogue, const std::vector<View>& extras,
                                const Accumulator& accumulator) {
  std::vector<View> inputs = inputs_of(epilogue);
  ExprBuilder e;
  const Scalar total = accumulator(e, static_cast<int>(inputs.size()));
  inputs.insert(inputs.end(), extras.begin(), extras.end());
  map(e.finish(with_epilogue(e, total, epilogue)), std::move(inputs), output());
}

View KernelBuilder::readable(const View& view, DataType element, const AxisOrder& order) {
  if (view.holds(element) && view.is_dense(order)) return view;
  note_layout_copy(view, order, "an input");
  View staged = temporary(element, view.sizes, order);
  copy(view, staged);
  return staged;
}

void KernelBuilder::write_dense(const View& view, DataType element, const AxisOrder& order,
                                const std::function<void(const View&)>& write) {
  if (view.holds(element) && view.is_dense(order)) return write(view);
  note_layout_copy(view, order, "the output");
  const View staged = temporary(element, view.sizes, order);
  write(staged);
  copy(staged, view);
}

void KernelBuilder::note_layout_copy(const View& view, const AxisOrder& order, std::string_view role) {
  if (view.is_dense(order)) return;
  const std::string wanted = order == row_major(view.rank()) ? "row-major"
                             : order == channels_last(view.rank())
                                 ? "channels-last"
                                 : fmt::format("with axis {} last", order.back());
  Decision decision = kLayoutCopyRule.declined(fmt::format(
      "{} of {} is copied, because the kernel needs it dense and {}", role, shape_text(view.sizes), wanted));
  decision.extra_bytes = 2 * static_cast<double>(view.count() * size_of(view.element));
  record(std::move(decision));
}

Kernel KernelBuilder::finish() {
  kernel_.actions.insert(kernel_.actions.end(), guard_checks_.begin(), guard_checks_.end());
  return std::move(kernel_);
}

}  // namespace pumice::cpu
