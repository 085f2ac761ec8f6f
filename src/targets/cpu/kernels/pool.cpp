#include <algorithm>

#include "targets/cpu/kernels/kernels.h"
#include "targets/cpu/kernels/onednn.h"

namespace pumice::cpu {
namespace {

/// Null where oneDNN has no fast kernel, or would count the padding differently.
std::shared_ptr<onednn::Pooling> plan_pooling(const KernelBuilder& k, const Pool& op, const View& data) {
  const bool compares_codes =
      op.reducer == Reducer::Max && size_of(data.element) == 1 && data.element != DataType::Bool;
  if (!data.is_stored_like(k.output()) || !(data.holds(DataType::Float32) || compares_codes) ||
      data.count() == 0 || op.filter.empty() || op.filter.size() > 3)
    return nullptr;
  onednn::Geometry g{data.sizes,
                     k.output().sizes,
                     op.filter,
                     op.window.strides,
                     op.window.dilations,
                     k.evaluate(op.window.pads_begin),
                     k.evaluate(op.window.pads_end)};
  const Ints overhang = k.evaluate(op.overhang);
  for (std::size_t i = 0; i < op.filter.size(); ++i) {
    g.pads_end[i] += overhang[i];
    const auto [least, most] = std::minmax(g.pads_begin[i], g.pads_end[i]);
    if (g.dilations[i] != 1 || least < 0 || most >= g.filter[i] ||
        (overhang[i] != 0 && op.mean_counts_padding))
      return nullptr;
  }
  using Kind = onednn::Pooling::Kind;
  const Kind kind = op.reducer == Reducer::Max ? Kind::Max
                    : op.mean_counts_padding   ? Kind::MeanWithPadding
                                               : Kind::Mean;
  return onednn::Pooling::plan(g, kind, data.element);
}

}  // namespace

void add_kernel(KernelBuilder& k, const Pool& op) {
  const View input = k.input(0);
  const std::shared_ptr<onednn::Pooling> pooling = plan_pooling(k, op, input);
  if (!pooling) return add_general_loops(k);
  k.set_name("oneDNN " + pooling->implementation());
  if (!k.site().describes_only) pooling->create();
  const AxisOrder order = channels_last(input.rank());
  const View data = k.readable(input.codes(), input.element, order),
             scratch = k.temporary_bytes(pooling->scratch_bytes());
  k.write_dense(k.output().codes(), input.element, order, [&](const View& result) {
    k.then([=] { pooling->run(data.data(), result.data(), scratch.data()); });
  });
}

}  // namespace pumice::cpu
