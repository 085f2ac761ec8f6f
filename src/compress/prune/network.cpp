#include "compress/prune/network.h"

#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "base/text.h"
#include "compress/rewrite/fixed_weights.h"
#include "passes/precision/layer_precisions.h"

namespace pumice::pruning {
namespace {

/// A refit holds several square matrices of this size, and takes time with its cube.
constexpr std::int64_t kMostFittedInputs = 8192;

/// Calls `visit(position in the weights, position in the matrix)`.
template <class Visit>
void for_each_weight(const WeightLayer& layer, Visit visit) {
  const Ints& shape = layer.weights.shape();
  std::int64_t position = 0;
  for (std::int64_t i = 0; i < shape[0]; ++i) {
    for (std::int64_t j = 0; j < shape[1]; ++j) {
      const bool is_first = layer.filter_axis == 0;
      const std::int64_t first = (is_first ? i : j) * layer.taps * layer.channels + (is_first ? j : i);
      for (std::int64_t tap = 0; tap < layer.taps; ++tap) visit(position++, first + tap * layer.channels);
    }
  }
}

/// Why the node's weights are out of reach. Empty if they are not.
std::string why_unreachable(const Network& network, const OnnxNode& node) {
  const Tensors& tensors = network.tensors;
  if (tensors.varies(node.input(1))) return "its weights are computed as the model runs";
  if (!tensors.varies(node.input(0))) return "its input is a constant";
  const Ints& shape = tensors.shape(node.input(1));
  if (!is_float(tensors.type(node.input(1)))) return "it multiplies integers";
  if (element_count(shape) == 0) return "it has no weights";
  if (node.is("MatMul") && shape.size() != 2) return "its weights are not one matrix";
  if (node.integer("transA", 0) != 0) return "it transposes its input";
  if (node.is("ConvTranspose") && node.integer("group", 1) != 1 && node.integer("group", 1) != shape[0])
    return "it is a grouped ConvTranspose";
  const std::string why = why_not_editable(network.model, tensors, node.input(1));
  return why.empty() ? why : "its weights " + why;
}

bool is_filter_vector(const Network& network, const WeightLayer& layer, const std::string& tensor) {
  return !network.tensors.varies(tensor) && element_count(network.tensors.shape(tensor)) == layer.filters &&
         why_not_editable(network.model, network.tensors, tensor).empty();
}

/// Whether the tensor, broadcast to the layer's output, lies along its channels.
bool lies_along_filters(const Network& network, const WeightLayer& layer, const std::string& tensor) {
  const Ints& shape = network.tensors.shape(tensor);
  const std::int64_t rank = std::ssize(network.tensors.shape(layer.output));
  const std::int64_t axis = layer.data_axis - rank + std::ssize(shape);
  return axis >= 0 && std::ssize(shape) <= rank && shape[axis] == layer.filters;
}

void find_bias(const Network& network, WeightLayer& layer) {
  const OnnxNode& node = *layer.node;
  layer.output = node.output();
  layer.bias = Tensor(DataType::Float32, {layer.filters});
  if (!node.is("MatMul")) layer.bias_site = InputSite{node.id, 2};
  if (const std::string& own = node.input(2); !own.empty()) {
    if (!is_filter_vector(network, layer, own) ||
        (node.is("Gemm") && !lies_along_filters(network, layer, own)))
      layer.why_not_fitted = "its bias is not a constant with one value for each filter";
  } else if (const OnnxNode* add = network.model.only_user(node.output()); add != nullptr && add->is("Add")) {
    const std::size_t other = add->input(0) == node.output() ? 1 : 0;
    if (is_filter_vector(network, layer, add->input(other)) &&
        lies_along_filters(network, layer, add->input(other))) {
      layer.bias_site = InputSite{add->id, other};
      layer.output = add->output();
    }
  }
  if (!layer.why_not_fitted.empty()) layer.bias_site.reset();
  if (!layer.bias_site) return;
  const std::string& name = network.model.node(layer.bias_site->node).input(layer.bias_site->index);
  if (!name.empty()) layer.bias = network.tensors.constant(name).value().cast(DataType::Float32);
}

/// Follows the output through a batch norm and conversions, to a residual Add or a ReLU.
void find_sequel(const Network& network, WeightLayer& layer) {
  const Tensors& tensors = network.tensors;
  layer.gains.assign(layer.filters, 1);
  std::string tensor = layer.output;
  while (const OnnxNode* next = network.model.only_user(tensor)) {
    if (next->is("Add")) {
      const std::string& other = next->input(next->input(0) == tensor ? 1 : 0);
      if (other != tensor && tensors.varies(other) && tensors.shape(other) == tensors.shape(tensor)) {
        layer.shortcut = other;
        layer.sum = next->output();
        const OnnxNode* last = network.model.only_user(layer.sum);
        if (last != nullptr && last->is("Relu")) layer.gate = layer.sum;
      }
      return;
    }
    if (next->is("Relu")) layer.gate = tensor;
    if (next->input(0) != tensor) return;
    if (next->is("BatchNormalization") && layer.data_axis == 1) {
      const std::optional<Tensor> scale = tensors.constant(next->input(1)),
                                  variance = tensors.constant(next->input(4));
      if (!scale || !variance || scale->count() != layer.filters) return;
      const std::vector<float> scales = to_floats(*scale), variances = to_floats(*variance);
      for (std::int64_t k = 0; k < layer.filters; ++k)
        layer.gains[k] *= scales[k] / std::sqrt(variances[k] + next->real("epsilon", 1e-5f));
    } else if (!next->is("QuantizeLinear") && !next->is("DequantizeLinear") && !next->is("Cast") &&
               !next->is("Identity")) {
      return;
    }
    tensor = next->output();
  }
}

WeightLayer described_layer(const Network& network, const OnnxNode& node) {
  WeightLayer layer{.node = &node,
                    .weights = network.tensors.constant(node.input(1)).value().cast(DataType::Float32),
                    .grid = grid_of(network.model, network.tensors, node.input(1)),
                    .groups = node.integer("group", 1)};
  const std::span<const float> values = layer.weights.elements<float>();
  if (!std::all_of(values.begin(), values.end(), [](float value) { return std::isfinite(value); }))
    bad_input("prune-weights", fmt::format("{} has weights that are infinite or NaN", describe(node)),
              "export the model again, from a checkpoint that is sound");
  const Ints& shape = layer.weights.shape();
  const bool is_transposed = node.is("ConvTranspose");
  layer.filter_axis = node.is("Conv") || node.integer("transB", 0) != 0 ? 0 : 1;
  layer.taps = element_count(std::span(shape).subspan(2));
  if (is_transposed && layer.groups > 1) {
    // Depthwise: in memory, its weights are those of a depthwise Conv.
    layer.weights = layer.weights.reshaped({shape[0] * shape[1], 1, layer.taps});
    layer.filter_axis = 0;
  }
  layer.filters = layer.weights.shape()[layer.filter_axis];
  layer.channels = layer.weights.shape()[1 - layer.filter_axis];
  if (node.is("MatMul")) layer.data_axis = static_cast<int>(network.tensors.shape(node.input(0)).size()) - 1;
  const Ints pads = node.integers("pads");
  layer.is_padded = is_transposed || (layer.taps > 1 && node.text("auto_pad").starts_with("SAME")) ||
                    std::any_of(pads.begin(), pads.end(), [](std::int64_t pad) { return pad != 0; });

  if (node.real("alpha", 1) != 1 || node.real("beta", 1) != 1)
    layer.why_not_fitted = "its alpha or beta is not 1";
  find_bias(network, layer);
  if (layer.channels * layer.taps > kMostFittedInputs)
    layer.why_not_fitted = fmt::format("each filter has {} weights, and a refit takes at most {}",
                                       layer.channels * layer.taps, kMostFittedInputs);
  find_sequel(network, layer);
  return layer;
}

}  // namespace

Matrix WeightLayer::matrix() const {
  Matrix result(filters, taps * channels);
  const std::span<const float> values = weights.elements<float>();
  for_each_weight(*this, [&](std::int64_t from, std::int64_t to) { result.values[to] = values[from]; });
  return result;
}

Ints WeightLayer::columns_of(const Ints& group_channels) const {
  Ints columns;
  for (std::int64_t tap = 0; tap < taps; ++tap)
    for (const std::int64_t channel : group_channels) columns.push_back(tap * channels + channel);
  return columns;
}

std::vector<float> WeightLayer::channel_energies() const {
  const Matrix rows = matrix();
  std::vector<float> energies(groups * channels);
  for (std::int64_t k = 0; k < filters; ++k) {
    float* own = &energies[k / group_filters() * channels];
    for (std::int64_t tap = 0; tap < taps; ++tap) {
      for (std::int64_t c = 0; c < channels; ++c) {
        const float weight = rows[k][tap * channels + c] * gains[k];
        own[c] += weight * weight;
      }
    }
  }
  return energies;
}

bool WeightLayer::is_two_of_four() const {
  if (channels % 4 != 0) return false;
  const Matrix rows = matrix();
  for (auto run = rows.values.begin(); run != rows.values.end(); run += 4)
    if (std::count(run, run + 4, 0.0f) < 2) return false;
  return true;
}

Network::Network(Model& edited, const BuildOptions& build, const std::vector<std::string>& skip)
    : model(edited), tensors(edited, build), nodes(edited.nodes()) {
  for (const OnnxNode* node : nodes) {
    if (node->is("QLinearConv") || node->is("QLinearMatMul") || node->is("ConvInteger") ||
        node->is("MatMulInteger"))
      unreachable.emplace_back(node, "it is quantized as an operator, not by Q/DQ nodes");
    if (node->is("LSTM") || node->is("GRU") || node->is("RNN"))
      unreachable.emplace_back(node, "recurrent layers are not pruned");
    if (node->is("If") || node->is("Loop") || node->is("Scan"))
      unreachable.emplace_back(node, "layers inside a subgraph are not pruned");
    if (!node->domain.empty()) unreachable.emplace_back(node, "it is a function or a custom operator");
    if (!node->is("Conv") && !node->is("ConvTranspose") && !node->is("Gemm") && !node->is("MatMul")) continue;
    if (!tensors.varies(node->output())) continue;
    if ((node->is("MatMul") || node->is("Gemm")) && tensors.varies(node->input(1))) {
      if (!tensors.varies(node->input(0))) unreachable.emplace_back(node, "its weights are its left operand");
    } else if (std::string why = why_unreachable(*this, *node); !why.empty()) {
      unreachable.emplace_back(node, std::move(why));
    } else {
      add_layer(described_layer(*this, *node));
    }
  }
  for (const std::string& pattern : skip) {
    bool matched = false;
    for (WeightLayer& layer : layers)
      if (name_matches(pattern, layer.node->name)) matched = layer.skipped = true;
    for (const auto& entry : unreachable) matched = matched || name_matches(pattern, entry.first->name);
    if (!matched)
      bad_input("prune-skip", fmt::format("--skip {} matches no layer that has weights", in_quotes(pattern)),
                "name a Conv, Gemm or MatMul node as `pumice explain` does; * stands for any text");
  }
}

void Network::add_layer(WeightLayer layer) {
  // Channels pass through a depthwise layer, a blur say, with no change to any of its weights.
  std::optional<std::string> fixed =
      layer.is_depthwise() ? std::nullopt : why_not_learnt(layer.weights, layer.filter_axis);
  if (fixed) {
    unreachable.emplace_back(layer.node, std::move(*fixed));
    return;
  }
  layer_of_node_[layer.node->id] = layers.size();
  layers.push_back(std::move(layer));
}

const WeightLayer* Network::layer_of(const OnnxNode& node) const {
  const auto found = layer_of_node_.find(node.id);
  return found == layer_of_node_.end() ? nullptr : &layers[found->second];
}

LayerValues Network::assign(const WeightLayer& layer, const Matrix& weights, const std::vector<float>& bias) {
  const DataType type = tensors.type(layer.node->output());
  Tensor reals(DataType::Float32, layer.weights.shape());
  const std::span<float> values = reals.elements<float>();
  for_each_weight(layer, [&](std::int64_t to, std::int64_t from) { values[to] = weights.values[from]; });
  if (layer.grid) reals = layer.grid->rounded(reals);
  assign_constant(model, tensors, {layer.node->id, 1}, reals);
  if (bias.empty() || !layer.bias_site) return {reals.cast(type)};

  const InputSite site = *layer.bias_site;
  Tensor offsets = float_tensor(layer.bias.shape(), bias);
  OnnxNode holder = model.node(site.node);
  if (holder.input(site.index).empty()) {
    holder.inputs.resize(site.index + 1);
    holder.inputs[site.index] = model.add_constant(holder.name + ".bias", offsets.cast(type));
    model.update(std::move(holder));
  } else {
    if (const std::optional<Grid> grid = grid_of(model, tensors, holder.input(site.index)))
      offsets = grid->rounded(offsets);
    assign_constant(model, tensors, site, offsets);
  }
  return {reals.cast(type), offsets.cast(type)};
}

}  // namespace pumice::pruning
