// Softmax and LayerNorm, on kernels/generic/rows.cuh.
#include <bit>

#include "base/errors.h"
#include "passes/rewriting.h"
#include "targets/cuda/codegen/matrix_access.h"
#include "targets/cuda/families/rows/group_norm.h"
#include "targets/cuda/lowering/match.h"

namespace pumice::cuda {
namespace {

const Rule kQuantizedNorm("gpu-quantized-norm",
                          "A layer norm writes the 8-bit codes that the product after it reads, beside its "
                          "own result if other layers need that.");

/// What the registers of one block hold.
constexpr std::int64_t kLongestRow = 16384;
/// Attention with wider heads is two products and a softmax, which still run on tensor cores.
constexpr std::int64_t kLargestHead = 256;

/// `shape` with the axes from `axis` on as one.
Shape with_merged_tail(const Shape& shape, int axis) {
  Shape merged(shape.begin(), shape.begin() + axis);
  merged.push_back(product(std::span(shape).subspan(axis)));
  return merged;
}

/// A team would fetch a whole sector for each number of such rows, so a transposing copy costs much less.
bool has_scattered_rows(const View& view, int axis, const Storage& storage) {
  constexpr std::int64_t kShortRow = 32, kSmallTensor = 1 << 15;
  const Dim& step = view.strides.back();
  return axis == view.rank() - 1 && step != Dim(0) && step != Dim(1) &&
         storage.optimum(view.type.shape.back()) > kShortRow &&
         storage.optimum(view.type.count()) > kSmallTensor;
}

/// An input of a LayerNorm, broadcast, with the normalised axes as its columns.
MatrixView normalised_rows(Lowering& lowering, const Node& node, ValueId value, int axis) {
  const Shape& shape = lowering.graph().type(node.output()).shape;
  View whole = broadcast(lowering.view(value), shape);
  if (value == node.inputs[0] && has_scattered_rows(whole, axis, lowering.storage()))
    whole = lowering.converted(value, whole.type, Layout::row_major(whole.rank()), node, "row-major");
  if (const auto rows = reshaped(whole, with_merged_tail(shape, axis))) return {*rows, axis};
  const View copy = lowering.storage().allocate(lowering.graph().value(value).name, whole.type,
                                                Layout::row_major(whole.rank()));
  lowering.add_copy(lowering.helper_layer(node, "input", whole, copy), whole, copy);
  return {reshaped(copy, with_merged_tail(shape, axis)).value_or(copy), axis};
}

std::int64_t row_vectors(const MatrixView& x, int lanes, const Storage& storage) {
  return std::max<std::int64_t>(ceil_div(storage.most(x.columns()), lanes), 1);
}

/// Up to a warp a team needs no barriers; beyond, each thread holds about 32 numbers.
int widest_team(std::int64_t vectors, int lanes) {
  const std::int64_t wanted = std::max(std::min<std::int64_t>(vectors, 32), ceil_div(vectors * lanes, 32));
  return static_cast<int>(std::bit_ceil(static_cast<std::uint64_t>(wanted)));
}

Grid write_row_team(KernelWriter& writer, const MatrixView& x, int lanes, int team) {
  const std::int64_t vectors = row_vectors(x, lanes, writer.storage());
  const int threads = std::max(team, 128);
  writer.constant("kLanes", lanes);
  writer.constant("kTeamThreads", team);
  writer.constant("kVectors", ceil_div(vectors, team));
  writer.integer("rows", x.rows());
  if (x.columns().is_static())
    writer.constant("length", x.columns().value());
  else
    writer.integer("length", x.columns());
  write_reader(writer, "x", x, lanes);
  return {ceil_div(x.rows(), Dim(threads / team)), threads, 0, 1};
}

/// Without vectors, neighbouring threads should take neighbouring columns.
int row_lanes(const MatrixView& x) {
  int lanes = std::min(8, kVectorBytes / x.view.element_bytes());
  while (lanes > 1 && !x.has_vectors(lanes)) lanes /= 2;
  return lanes;
}

bool is_one_constant_row(const MatrixView& matrix) {
  return matrix.view.place.space == Place::Space::Constant &&
         (matrix.rows() == Dim(1) || matrix.strides == Shape{0});
}

void lower_softmax(Lowering& lowering, const Node& node, const Softmax& softmax) {
  const MatrixView x(lowering.view(node.inputs[0]), softmax.axis);
  KernelWriter writer(lowering.storage(), "generic/rows.cuh");
  const int team = widest_team(row_vectors(x, row_lanes(x), lowering.storage()), row_lanes(x));
  const Grid grid = write_row_team(writer, x, row_lanes(x), team);
  writer.constant("kLogarithm", softmax.logarithm ? 1 : 0);
  writer.constant("kWritesY", 1);
  writer.constant("kWritesCodes", 0);
  write_writer(writer, "y",
               {lowering.write(node.output(), layout_of(x.view, lowering.storage().symbols)), softmax.axis},
               row_lanes(x));
  lowering.add_kernel(lowering.layer_of(node), "softmax", writer.finish("  softmax(p);", grid));
}

struct LayerNormProblem {
  LayerNorm op;
  MatrixView x, scale, y;
  /// There is none if it is all zeros.
  std::optional<MatrixView> bias;
  /// Those of `y`, which need then not be written itself.
  std::optional<MatrixView> codes;
  bool writes_y = true;
};

KernelCall write_layer_norm(const LayerNormProblem& problem, int team, int multiprocessors,
                            Storage& storage) {
  const int lanes = row_lanes(problem.x);
  KernelWriter writer(storage, "generic/rows.cuh");
  const Grid grid = write_row_team(writer, problem.x, lanes, team);
  writer.constant("kSubtractsMean", problem.op.subtracts_mean ? 1 : 0);
  writer.constant("kHasBias", problem.bias ? 1 : 0);
  writer.real("epsilon", problem.op.epsilon);
  write_reader(writer, "scale", problem.scale, lanes);
  if (problem.bias) write_reader(writer, "bias", *problem.bias, lanes);
  // The registers that this takes are free only while the GPU is far from full.
  const bool has_room =
      grid.threads <= 256 && storage.optimum(grid.blocks) <= std::int64_t{2} * multiprocessors;
  const bool shares_weights =
      is_one_constant_row(problem.scale) && (!problem.bias || is_one_constant_row(*problem.bias));
  writer.constant("kReadsWeightsFirst", has_room && shares_weights ? 1 : 0);
  writer.constant("kWritesY", problem.writes_y ? 1 : 0);
  writer.constant("kWritesCodes", problem.codes ? 1 : 0);
  if (problem.writes_y) write_writer(writer, "y", problem.y, lanes);
  if (problem.codes) {
    writer.alias("Unquantized", device_type(problem.y.view.type.element));
    write_writer(writer, "codes", *problem.codes, lanes);
  }
  return writer.finish("  layer_norm(p);", grid);
}

/// On a full GPU, smaller teams keep more loads on their way, and leave fewer threads idle.
std::vector<Candidate> layer_norm_candidates(const LayerNormProblem& problem, double bytes,
                                             const Storage& storage, const Target& target) {
  constexpr std::int64_t kMostNumbers = 64, kSmallestTeam = 2;
  constexpr double kLatencyCycles = 2000, kWaitOfOneVector = 0.25;
  const int lanes = row_lanes(problem.x);
  const std::int64_t vectors = row_vectors(problem.x, lanes, storage);
  std::vector<Candidate> candidates;
  for (int team = widest_team(vectors, lanes);; team /= 2) {
    const double wait = kWaitOfOneVector * static_cast<double>(team) / static_cast<double>(vectors);
    const double crowding = static_cast<double>(ceil_div(vectors, team) * lanes) / kMostNumbers / 8;
    candidates.push_back({.label = fmt::format("layer norm by {}", team),
                          .estimated_us = target.time_us(
                              {.bytes = bytes * (0.9 + wait + crowding), .serial_cycles = kLatencyCycles}),
                          .write = [=, multiprocessors = target.multiprocessors](Storage& into) {
                            return write_layer_norm(problem, team, multiprocessors, into);
                          }});
    const bool fills_gpu = storage.optimum(problem.x.rows()) * team >=
                           std::int64_t{target.multiprocessors} * target.resident_threads;
    if (!fills_gpu || team <= kSmallestTeam || ceil_div(vectors, team / 2) * lanes > kMostNumbers)
      return candidates;
  }
}

LayerNormProblem layer_norm_problem(Lowering& lowering, const Node& node) {
  const LayerNorm& norm = *node.as<LayerNorm>();
  const MatrixView x = normalised_rows(lowering, node, node.inputs[0], norm.axis);
  LayerNormProblem problem{norm, x, normalised_rows(lowering, node, node.inputs[1], norm.axis)};
  if (!is_filled_with(lowering.graph(), node.inputs[2], 0))
    problem.bias = normalised_rows(lowering, node, node.inputs[2], norm.axis);

  const Type& type = lowering.graph().type(node.output());
  std::optional<View> rows =
      reshaped(lowering.write(node.output(), Layout::row_major(type.rank())), x.view.type.shape);
  if (!rows || has_scattered_rows(*rows, norm.axis, lowering.storage())) {
    lowering.define(node.output(),
                    lowering.storage().allocate(node.origin.name(), type, Layout::row_major(type.rank())));
    rows = reshaped(lowering.view(node.output()), x.view.type.shape);
  }
  if (!rows) internal_error("a row-major tensor takes any shape");
  problem.y = {*rows, norm.axis};
  return problem;
}

void add_layer_norm(Lowering& lowering, const Layer& layer, const LayerNormProblem& problem) {
  lowering.add_job(layer, layer_norm_candidates(problem, layer.bytes, lowering.storage(), lowering.target()));
}

Obstacle lower_quantized_norm(Lowering& lowering, const Node& node, const LaterCodes& codes) {
  const Graph& graph = lowering.graph();
  LayerNormProblem problem = layer_norm_problem(lowering, node);
  const std::optional<View> rows = reshaped(codes.view, problem.x.view.type.shape);
  if (!rows) return "the codes are wanted in another layout";
  problem.codes = {*rows, problem.op.axis};
  problem.codes->view.watch = codes.view.watch;
  problem.writes_y = !graph.only_user(node.output());
  Layer layer = lowering.layer_of(node);
  lowering.absorb(layer, graph.node(codes.node), node.output());
  if (problem.writes_y) layer.bytes += optimum_bytes(graph, node.output());
  add_layer_norm(lowering, layer, problem);
  return std::nullopt;
}

bool has_short_rows(const Graph& graph, const Node& node) {
  return with_merged_tail(graph.type(node.inputs[0]).shape, node.as<LayerNorm>()->axis)
             .back()
             .upper_bound(graph.symbols) <= kLongestRow;
}

/// Groups that lie channels first are rows like any others.
bool runs_by_channels(Lowering& lowering, const Node& node) {
  if (!is_group_norm(lowering.graph(), node)) return false;
  const View& x = lowering.view(node.inputs[0]);
  const std::optional<View> rows = reshaped(x, with_merged_tail(x.type.shape, 2));
  return !has_short_rows(lowering.graph(), node) || !rows || rows->strides.back() != Dim(1);
}

}  // namespace

bool has_whole_kernel(const Graph& graph, const Node& node) {
  const Type& x = graph.type(node.inputs[0]);
  if (x.computed_as() != DataType::Float32) return false;
  if (const auto* softmax = node.as<Softmax>())
    return x.shape[softmax->axis].upper_bound(graph.symbols) <= kLongestRow;
  if (node.as<LayerNorm>() != nullptr) return has_short_rows(graph, node) || is_group_norm(graph, node);
  const Dim &key_size = x.shape.back(), &value_size = graph.type(node.output()).shape.back();
  return key_size.is_static() && value_size.is_static() &&
         std::max(key_size.value(), value_size.value()) <= kLargestHead;
}

void lower_rows(Lowering& lowering, const Node& node) {
  if (const auto* softmax = node.as<Softmax>())
    lower_softmax(lowering, node, *softmax);
  else if (runs_by_channels(lowering, node))
    lower_group_norm(lowering, node);
  else
    add_layer_norm(lowering, lowering.layer_of(node), layer_norm_problem(lowering, node));
}

void propose_quantized_norms(Lowering& lowering) {
  for (const NodeId id : lowering.order()) {
    const Node& node = lowering.graph().node(id);
    if (node.as<LayerNorm>() == nullptr || !lowering.has_jobs(node) || runs_by_channels(lowering, node))
      continue;
    if (const std::optional<LaterCodes> codes = later_codes(lowering, node.output()))
      lowering.propose(kQuantizedNorm, id, {id, codes->node},
                       [&] { return lower_quantized_norm(lowering, node, *codes); });
  }
}

}  // namespace pumice::cuda
