// Scatter, TopK, Cumulative, NonZero and NonMaxSuppression.
#include <fmt/core.h>

#include <bit>

#include "ir/expr_builder.h"
#include "targets/cuda/codegen/loops_kernel.h"
#include "targets/cuda/codegen/matrix_access.h"
#include "targets/cuda/codegen/scalar_code.h"
#include "targets/cuda/lowering/lowering.h"

namespace pumice::cuda {
namespace {

constexpr int kSelectionThreads = 256;
/// For a reducer in each thread.
constexpr int kSelectionSharedBytes = 16 * kSelectionThreads;

/// A buffer of its own, row-major and without gaps.
View define_dense(Lowering& lowering, ValueId value) {
  const Type& type = lowering.graph().type(value);
  lowering.define(value, lowering.storage().allocate(lowering.graph().value(value).name, type,
                                                     Layout::row_major(type.rank())));
  return lowering.view(value);
}

/// A layer for a kernel that does a part of a node's work.
Layer part_of(const Lowering& lowering, const Node& node, std::string_view role, const View& output) {
  Layer layer = lowering.helper_layer(node, role, output, output);
  layer.operation = name_of(node.op);
  return layer;
}

void read_count(Lowering& lowering, const Dim& count, const Place& place, bool is_counted = true) {
  if (const auto symbol = count.as_symbol())
    lowering.add_step(
        {.kind = Step::Kind::ReadSymbol, .symbol = *symbol, .number = place, .is_counted = is_counted});
}

void lower_scatter(Lowering& lowering, const Node& node, const Scatter& scatter) {
  Storage& storage = lowering.storage();
  const View data = lowering.view(node.inputs[0]);
  const View output = lowering.write(node.output(), Layout::row_major(data.rank()));
  const MatrixView positions = MatrixView::column(lowering.view(node.inputs[1]));
  if (!data.has_same_elements_as(output))
    lowering.add_copy(lowering.helper_layer(node, "data", data, output), data, output);
  const bool needs_claims = !scatter.combine && !scatter.has_distinct_positions;
  const Place claims = storage.add_scratch(node.origin.name(), output.type.count() * 4);

  auto write = [&](std::string_view step) {
    KernelWriter writer(storage, "generic/scatter.cuh");
    writer.constant("kHasClaims", needs_claims ? 1 : 0);
    writer.constant("kCombines", scatter.combine ? 1 : 0);
    writer.integer("count", positions.rows());
    writer.integer("length", output.type.count());
    write_reader(writer, "positions", positions);
    if (needs_claims) writer.pointer("claims", "int", claims);
    write_reader(writer, "updates", MatrixView::column(lowering.view(node.inputs[2])));
    write_writer(writer, "output", MatrixView::column(output));
    if (scatter.combine) {
      const std::string_view stored = device_type(output.type.element),
                             number = device_type(output.type.computed_as());
      writer.alias("Reducer", reducer_code(*scatter.combine, output.type.computed_as()));
      writer.member(fmt::format(
          "DEVICE {0} decode({1} x) const {{ Packed<{1}, 1> stored; stored.put(0, x); return {2}; }}", number,
          stored, decode_code(output.type, "stored", "0")));
      writer.member(fmt::format(
          "DEVICE {1} encode({0} x) const {{ {0} values[1] = {{x}}; {2} {3} return stored.get(0); }}", number,
          stored, encode_code(output.type, "values", "stored"), watch_code(writer, output, "stored", "1")));
    }
    return writer.finish(fmt::format("  scatter<ScatterStep::{}>(p);", step),
                         {ceil_div(positions.rows(), Dim(kSelectionThreads)), kSelectionThreads});
  };
  if (needs_claims) {
    lowering.add_kernel(part_of(lowering, node, "clear", positions.view), "scatter", write("Clear"));
    lowering.add_kernel(part_of(lowering, node, "claim", positions.view), "scatter", write("Claim"));
  }
  Layer layer = lowering.layer_of(node);
  layer.bytes = static_cast<double>(storage.optimum(positions.rows())) * (8 + 2 * output.element_bytes());
  lowering.add_kernel(std::move(layer), "scatter", write("Put"));
}

void lower_top_k(Lowering& lowering, const Node& node, const TopK& top) {
  const MatrixView x(lowering.view(node.inputs[0]), top.axis);
  const Layout layout = Layout::row_major(x.view.rank());
  KernelWriter writer(lowering.storage(), "generic/top_k.cuh");
  writer.constant("kLargest", top.largest ? 1 : 0);
  writer.integer("length", x.columns());
  writer.integer("count", top.count);
  writer.pointer("scratch", "char",
                 lowering.storage().add_scratch(node.origin.name(), x.rows() * top.count * 16));
  write_reader(writer, "x", x);
  write_writer(writer, "values", {lowering.write(node.outputs[0], layout), top.axis});
  write_writer(writer, "indices", {lowering.write(node.outputs[1], layout), top.axis});
  const std::int64_t length = lowering.storage().optimum(x.columns());
  const int threads = length <= 256 ? 64 : length <= 8192 ? 256 : 1024;
  lowering.add_kernel(lowering.layer_of(node), "radix top-k",
                      writer.finish("  top_k(p);", {x.rows() * min(top.count, Dim(1)), threads}));
}

void lower_cumulative(Lowering& lowering, const Node& node, const Cumulative& scan) {
  const Storage& storage = lowering.storage();
  const MatrixView x(lowering.view(node.inputs[0]), scan.axis);
  // A row is shared out only while the GPU has threads to spare.
  int team = 1;
  while (team < kSelectionThreads && storage.optimum(x.columns()) >= std::int64_t{16} * team &&
         storage.optimum(x.rows()) * team < 8192)
    team *= 2;
  KernelWriter writer(lowering.storage(), "generic/scans.cuh");
  writer.alias("Reducer", reducer_code(scan.reducer, x.view.type.computed_as()));
  writer.constant("kTeamThreads", team);
  writer.constant("kExclusive", scan.exclusive ? 1 : 0);
  writer.constant("kReverse", scan.reverse ? 1 : 0);
  writer.integer("rows", x.rows());
  writer.integer("length", x.columns());
  write_reader(writer, "x", x);
  write_writer(writer, "y", {lowering.write(node.output(), layout_of(x.view, storage.symbols)), scan.axis});
  const Grid grid{ceil_div(x.rows(), Dim(kSelectionThreads / team)), kSelectionThreads,
                  kSelectionSharedBytes};
  lowering.add_kernel(lowering.layer_of(node), "scan", writer.finish("  cumulative(p);", grid));
}

void lower_non_zero(Lowering& lowering, const Node& node, const NonZero& non_zero) {
  const View x = lowering.dense(node.inputs[0], node);
  if (x.type.element == DataType::Int64) {
    define_dense(lowering, node.output());
    for (const Decision& decision : node.origin.decisions) lowering.add_decision(decision);
    return read_count(lowering, non_zero.count, x.place, /*is_counted=*/false);
  }
  const Place count = lowering.storage().add_scratch(node.origin.name(), sizeof(std::int64_t));
  KernelWriter writer(lowering.storage(), "generic/scans.cuh");
  writer.constant("kThreads", kSelectionThreads);
  writer.integer("length", x.type.count());
  writer.pointer("x", "const bool", x.place);
  writer.pointer("positions", "i64", define_dense(lowering, node.output()).place);
  writer.pointer("count", "i64", count);
  lowering.add_kernel(lowering.layer_of(node), "scan",
                      writer.finish("  non_zero(p);", {1, kSelectionThreads, kSelectionSharedBytes}));
  read_count(lowering, non_zero.count, count);
}

void lower_suppression(Lowering& lowering, const Node& node, const NonMaxSuppression& suppression) {
  Storage& storage = lowering.storage();
  const MatrixView scores(lowering.view(node.inputs[1]), 2);
  const std::string name = node.origin.name();
  const Dim lists = scores.rows(), boxes = scores.view.type.count();
  const Place kept = storage.add_scratch(name, boxes * 4), kept_counts = storage.add_scratch(name, lists * 4);
  const Place count = storage.add_scratch(name, sizeof(std::int64_t));
  auto start_kernel = [&](int threads) {
    KernelWriter writer(storage, "generic/non_max_suppression.cuh");
    writer.constant("kThreads", threads);
    writer.integer("length", scores.columns());
    writer.divisor("classes", scores.view.type.shape[1]);
    writer.pointer("kept", "int", kept);
    writer.pointer("kept_counts", "int", kept_counts);
    return writer;
  };

  // A few long lists leave the GPU idle, so each takes more threads.
  const bool is_long =
      storage.optimum(scores.columns()) > 2048 && storage.optimum(lists) <= lowering.target().multiprocessors;
  const int threads = is_long ? 2 * kSelectionThreads : kSelectionThreads;
  KernelWriter suppress = start_kernel(threads);
  write_reader(suppress, "boxes", {lowering.view(node.inputs[0]), 2});
  write_reader(suppress, "scores", scores);
  int input = 2;
  for (const char* scalar : {"most_per_class", "iou_threshold", "score_threshold"})
    write_reader(suppress, scalar, MatrixView::column(lowering.view(node.inputs[input++])));
  lowering.add_kernel(lowering.layer_of(node), "suppression",
                      suppress.finish("  suppress(p);", {lists, threads, 0, 1}));

  const View selected = define_dense(lowering, node.output());
  KernelWriter join = start_kernel(kSelectionThreads);
  join.integer("lists", lists);
  join.integer("capacity", storage.most(suppression.count));
  join.pointer("selected", "i64", selected.place);
  join.pointer("count", "i64", count);
  lowering.add_kernel(
      part_of(lowering, node, "join", selected), "scan",
      join.finish("  join_kept(p);", {max(lists, Dim(1)), kSelectionThreads, kSelectionSharedBytes}));
  read_count(lowering, suppression.count, count);
}

}  // namespace

void lower_selection(Lowering& lowering, const Node& node) {
  if (const auto* scatter = node.as<Scatter>())
    lower_scatter(lowering, node, *scatter);
  else if (const auto* top = node.as<TopK>())
    lower_top_k(lowering, node, *top);
  else if (const auto* scan = node.as<Cumulative>())
    lower_cumulative(lowering, node, *scan);
  else if (const auto* non_zero = node.as<NonZero>())
    lower_non_zero(lowering, node, *non_zero);
  else
    lower_suppression(lowering, node, *node.as<NonMaxSuppression>());
}

}  // namespace pumice::cuda
