#include "targets/cuda/families/rows/group_norm.h"

#include <algorithm>

#include "passes/rewriting.h"
#include "targets/cuda/codegen/loops_kernel.h"
#include "targets/cuda/codegen/matrix_access.h"
#include "targets/cuda/lowering/match.h"

namespace pumice::cuda {
namespace {

const Rule kActivatedNorm(
    "gpu-activated-norm",
    "The elementwise steps after a group norm or an instance norm, such as its SiLU, run in the kernel "
    "that normalises.");

/// [image, group, channel, pixels...] -> [image, channel, pixels...]
Shape with_whole_channels(Shape shape) {
  shape[2] = shape[1] * shape[2];
  shape.erase(shape.begin() + 1);
  return shape;
}

Layout groups_last(int rank) {
  Layout layout = Layout::row_major(rank);
  std::rotate(layout.order.begin() + 1, layout.order.begin() + 3, layout.order.end());
  return layout;
}

Bytes channel_parameters(const Graph& graph, ValueId parameter, const Shape& shape) {
  const std::vector<float> given = to_floats(decoded_constant(graph, parameter));
  const Ints own = static_sizes(broadcast_shapes(graph.type(parameter).shape, Shape(shape.size(), 1)));
  std::vector<float> all;
  for (std::int64_t group = 0; group < shape[1].value(); ++group)
    for (std::int64_t channel = 0; channel < shape[2].value(); ++channel)
      all.push_back(given[group % own[1] * own[2] + channel % own[2]]);
  return float_tensor({std::ssize(all)}, all).bytes();
}

/// The normalised value is x * factor + offset. Each has the axes [image, channel, pixels...].
struct NormTerms {
  View x, factor, offset;
};

NormTerms add_statistics(Lowering& lowering, const Node& node) {
  constexpr std::int64_t kMostParts = 128, kLeastLoads = 4;
  const Graph& graph = lowering.graph();
  Storage& storage = lowering.storage();
  const Type& type = graph.type(node.inputs[0]);
  const Shape shape = with_whole_channels(type.shape);
  std::optional<View> x = reshaped(lowering.view(node.inputs[0]), shape);
  if (!x || (x->strides[1] != Dim(1) && shape[1] != Dim(1)))
    x = reshaped(lowering.converted(node.inputs[0], type, groups_last(type.rank()), node, "channels last"),
                 shape);
  Type of_channels{DataType::Float32, Shape(shape.size(), 1)};
  std::copy_n(shape.begin(), 2, of_channels.shape.begin());
  const auto allocate = [&] {
    return storage.allocate(node.origin.name(), of_channels, Layout::channels_last(of_channels.rank()));
  };
  NormTerms terms{x.value(), allocate(), allocate()};

  const int lanes = std::min(8, kVectorBytes / terms.x.element_bytes());
  const std::int64_t vectors = ceil_div(shape[1].value(), lanes);
  const int threads = vectors > 512 ? 1024 : 512;
  const Dim pixels = product(std::span(shape).subspan(2));
  const std::int64_t parts =
      storage.most(shape[0]) > kStateCounters
          ? 1
          : std::clamp<std::int64_t>(std::min(std::int64_t{2} * lowering.target().multiprocessors /
                                                  std::max<std::int64_t>(storage.optimum(shape[0]), 1),
                                              storage.optimum(pixels) / (threads / vectors * kLeastLoads)),
                                     1, kMostParts);
  const int shared_bytes = 8 * (threads * lanes + static_cast<int>(type.shape[1].value()));
  const LayerNorm& norm = *node.as<LayerNorm>();
  KernelWriter writer(storage, "generic/group_statistics.cuh");
  writer.constant("kThreads", threads);
  writer.constant("kLanes", lanes);
  writer.alias("Held", device_type(type.quantization ? DataType::Float32 : type.element));
  writer.constant("kGroups", type.shape[1].value());
  writer.constant("kGroupChannels", type.shape[2].value());
  writer.constant("kSubtractsMean", norm.subtracts_mean ? 1 : 0);
  writer.real("epsilon", norm.epsilon);
  writer.integer("pixels", pixels);
  writer.divisor("parts", parts);
  for (const auto& [name, input] : {std::pair("scales", 1), {"biases", 2}})
    writer.pointer(name, "const float",
                   storage.add_constant([bytes = channel_parameters(graph, node.inputs[input], type.shape)] {
                     return bytes;
                   }));
  writer.pointer("arrivals", "u32", {.space = Place::Space::State, .offset = kStateCounterOffset});
  writer.pointer("partial_sums", "Words<4>",
                 storage.add_scratch("partial sums", shape[0] * type.shape[1] * (parts * kVectorBytes)));
  write_reader(writer, "x", {terms.x, 1}, lanes);
  write_writer(writer, "factor", {terms.factor, 1});
  write_writer(writer, "offset", {terms.offset, 1});
  Layer layer = lowering.helper_layer(node, "statistics", terms.x, terms.factor);
  layer.operation = "Reduce";
  lowering.add_kernel(std::move(layer), "group statistics",
                      writer.finish("  find_group_statistics(p);",
                                    {shape[0] * parts, threads, shared_bytes, 1024 / threads}));
  return terms;
}

Scalar normalised_value(ExprBuilder& e) {
  return e.operand(0, DataType::Float32) * e.operand(1, DataType::Float32) + e.operand(2, DataType::Float32);
}

void lower_activated_norm(Lowering& lowering, const Node& norm, ValueId normalised, const Node& activation,
                          Layer layer) {
  const Graph& graph = lowering.graph();
  const NormTerms terms = add_statistics(lowering, norm);
  std::vector<View> inputs{terms.x, terms.factor, terms.offset};
  // An overflow in the input makes the whole group NaN, and no other can reach the activation.
  if (graph.value(normalised).watch == OverflowWatch::Reads) inputs[0].watch = OverflowWatch::Reads;
  ExprBuilder e;
  const Scalar result = e.splice(activation.as<Pointwise>()->expr,
                                 [&](const Term& term, std::span<const Scalar>) -> std::optional<Scalar> {
                                   if (term.op != ScalarOp::Operand) return std::nullopt;
                                   if (activation.inputs[term.index] == normalised)
                                     return normalised_value(e);
                                   inputs.push_back(lowering.view(activation.inputs[term.index]));
                                   return e.operand(static_cast<int>(inputs.size()) - 1, term.type);
                                 });
  lowering.add_job(std::move(layer),
                   {pointwise_kernel(e.finish(result), inputs, lowering.view(activation.output()),
                                     lowering.storage(), lowering.target())});
}

}  // namespace

bool is_group_norm(const Graph& graph, const Node& node) {
  // A thread takes at least 4 channels.
  constexpr std::int64_t kMostChannels = 4096;
  const auto* norm = node.as<LayerNorm>();
  if (norm == nullptr || norm->axis != 2) return false;
  const Type& type = graph.type(node.inputs[0]);
  if (type.rank() < 4 || type.computed_as() != DataType::Float32 || !type.shape[1].is_static() ||
      !type.shape[2].is_static() || (type.shape[1] * type.shape[2]).value() > kMostChannels ||
      type.count().upper_bound(graph.symbols) > INT32_MAX)
    return false;
  return std::ranges::all_of(std::span(node.inputs).subspan(1), [&](ValueId parameter) {
    const Shape own = broadcast_shapes(graph.type(parameter).shape, Shape(type.rank(), 1));
    return graph.constant(parameter) != nullptr && product(own) == own[1] * own[2];
  });
}

void lower_group_norm(Lowering& lowering, const Node& node) {
  const NormTerms terms = add_statistics(lowering, node);
  const Shape& shape = lowering.graph().type(node.output()).shape;
  Shape of_channels(shape.size(), 1);
  std::copy_n(shape.begin(), 3, of_channels.begin());
  const std::vector<View> inputs{reshaped(terms.x, shape).value(),
                                 reshaped(terms.factor, of_channels).value(),
                                 reshaped(terms.offset, of_channels).value()};
  ExprBuilder e;
  const View output = lowering.write(node.output(), groups_last(static_cast<int>(shape.size())));
  lowering.add_job(lowering.layer_of(node), {pointwise_kernel(e.finish(normalised_value(e)), inputs, output,
                                                              lowering.storage(), lowering.target())});
}

void propose_activated_norms(Lowering& lowering) {
  const Graph& graph = lowering.graph();
  for (const NodeId id : lowering.order()) {
    const Node& norm = graph.node(id);
    const std::optional<NodeId> merging =
        is_group_norm(graph, norm) ? graph.only_user(norm.output()) : std::nullopt;
    if (!merging || graph.node(*merging).as<Reshape>() == nullptr || !lowering.has_jobs(norm)) continue;
    const ValueId normalised = graph.node(*merging).output();
    const std::optional<NodeId> last = graph.only_user(normalised);
    const Shape shape = with_whole_channels(graph.type(norm.output()).shape);
    if (!last || graph.node(*last).as<Pointwise>() == nullptr || graph.type(normalised).shape != shape ||
        graph.type(graph.node(*last).output()).shape != shape)
      continue;
    const std::vector nodes{id, *merging, *last};
    lowering.propose(kActivatedNorm, id, nodes, [&]() -> Obstacle {
      if (graph.type(normalised).quantization) return "the norm's result is quantized";
      Layer layer = lowering.layer_of(norm);
      lowering.absorb_views(layer, id, nodes);
      lower_activated_norm(lowering, norm, normalised, graph.node(*last), std::move(layer));
      return std::nullopt;
    });
  }
}

}  // namespace pumice::cuda
