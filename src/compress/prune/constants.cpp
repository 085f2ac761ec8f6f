#include "compress/prune/constants.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/errors.h"
#include "compress/prune/matrix.h"
#include "compress/rewrite/codes.h"

namespace pumice::pruning {
namespace {

bool is_quantizing(const OnnxNode& node) { return node.is("QuantizeLinear") || node.is("DequantizeLinear"); }

/// The node that gives the tensor, if an edit passes through it to its first input.
const OnnxNode* chain_link(const Model& model, const std::string& tensor) {
  const OnnxNode* node = model.producer(tensor);
  if (node == nullptr || model.constant(tensor)) return nullptr;
  return is_quantizing(*node) || node->is("Cast") || node->is("Transpose") || node->is("Identity") ? node
                                                                                                   : nullptr;
}

Tensor known_value(const Model& model, const Tensors& tensors, const std::string& tensor) {
  std::optional<Tensor> value = model.constant(tensor);
  if (!value) value = tensors.constant(tensor);
  if (!value) internal_error("a tensor that varies is edited as a constant");
  return *value;
}

Ints transpose_order(const OnnxNode& node, int rank) {
  Ints reversed = counting(rank);
  std::reverse(reversed.begin(), reversed.end());
  return node.integers("perm", reversed);
}

int scale_axis(const OnnxNode& node, int rank) {
  return static_cast<int>((node.integer("axis", 1) + rank) % std::max(rank, 1));
}

bool has_quantized_source(const Model& model, const std::string& tensor, int depth) {
  const OnnxNode* node = model.producer(tensor);
  if (node == nullptr || depth == 0) return false;
  return is_quantizing(*node) || has_quantized_source(model, node->input(0), depth - 1);
}

/// What a Transpose with this order turns into `values`.
Tensor untransposed(const Tensor& values, const Ints& order) {
  const int rank = values.rank();
  Ints shape(rank), at(rank);
  for (int i = 0; i < rank; ++i) shape[order[i]] = values.shape()[i];
  Tensor result(DataType::Float32, shape);
  const std::span<float> to = result.elements<float>();
  for (const float value : values.elements<float>()) {
    std::int64_t offset = 0;
    for (int i = 0; i < rank; ++i) offset = offset * shape[i] + at[i];
    to[offset] = value;
    for (int i = rank - 1; i >= 0 && ++at[order[i]] == shape[order[i]]; --i) at[order[i]] = 0;
  }
  return result;
}

Grid grid_of_node(const Model& model, const Tensors& tensors, const OnnxNode& node, int rank,
                  DataType codes) {
  Grid grid{.scales = to_floats(known_value(model, tensors, node.input(1))), .axis = scale_axis(node, rank)};
  if (!node.input(2).empty()) grid.zeros = to_floats(known_value(model, tensors, node.input(2)));
  grid.zeros.resize(grid.scales.size(), grid.zeros.empty() ? 0 : grid.zeros[0]);
  if (codes == DataType::Float8) {
    grid.is_float = true;
    grid.least_code = -kFp8Codes.largest;
    grid.greatest_code = kFp8Codes.largest;
    return grid;
  }
  // A float cannot hold the greatest code of 32 bits.
  const float span = std::ldexp(1.0f, std::min(8 * size_of(codes), 31));
  grid.least_code = is_signed_integer(codes) ? -span / 2 : 0;
  grid.greatest_code = grid.least_code + span - 1;
  return grid;
}

template <class Map>
Tensor mapped_on_grid(const Grid& grid, const Tensor& values, Map map) {
  Tensor result = values.clone();
  const std::int64_t count = std::ssize(grid.scales);
  const std::int64_t run =
      count == 1 ? values.count() : element_count(std::span(values.shape()).subspan(grid.axis + 1));
  const std::span<float> all = result.elements<float>();
  for (std::int64_t first = 0; first < std::ssize(all); first += run) {
    const float scale = grid.scales[first / run % count], zero = grid.zeros[first / run % count];
    for (float& value : all.subspan(first, run)) {
      const float steps = scale == 0 ? 0 : value / scale;
      const float code = grid.is_float ? kFp8Codes.nearest(steps) : std::nearbyint(steps) + zero;
      value = map(std::clamp(code, grid.least_code, grid.greatest_code), scale, zero);
    }
  }
  return result;
}

}  // namespace

Tensor Grid::codes(const Tensor& values) const {
  return mapped_on_grid(*this, values, [](float code, float, float) { return code; });
}

Tensor Grid::rounded(const Tensor& values) const {
  return mapped_on_grid(*this, values,
                        [](float code, float scale, float zero) { return (code - zero) * scale; });
}

Tensor selected(const Tensor& tensor, const Selection& selection) {
  const std::span<const std::int64_t> shape = tensor.shape();
  const std::int64_t outer = element_count(shape.first(selection.axis)), length = shape[selection.axis];
  const std::int64_t run = element_count(shape.subspan(selection.axis + 1)) * size_of(tensor.type());
  Ints kept = tensor.shape();
  kept[selection.axis] = std::ssize(selection.indices[0]);
  Tensor result(tensor.type(), kept);
  std::byte* to = result.bytes().data();
  for (std::int64_t i = 0; i < outer; ++i) {
    const Ints& indices = selection.indices[i * std::ssize(selection.indices) / outer];
    ensure(std::ssize(indices) == kept[selection.axis], "groups keep different numbers of channels");
    for (const std::int64_t index : indices) {
      std::memcpy(to, tensor.bytes().data() + (i * length + index) * run, run);
      to += run;
    }
  }
  return result;
}

std::string why_not_editable(const Model& model, const Tensors& tensors, const std::string& tensor) {
  constexpr int kLongestChain = 16;
  const OnnxNode* link = chain_link(model, tensor);
  if (link == nullptr)
    return has_quantized_source(model, tensor, kLongestChain)
               ? fmt::format("pass through {} after they are dequantized", describe(*model.producer(tensor)))
               : "";
  if (link->is("DequantizeLinear") && link->integer("block_size", 0) != 0)
    return "have a scale for each block";
  if (link->is("Cast") && is_float(tensors.type(tensor)) != is_float(tensors.type(link->input(0))))
    return "are cast between integers and floats";
  return why_not_editable(model, tensors, link->input(0));
}

std::optional<Grid> grid_of(const Model& model, const Tensors& tensors, const std::string& tensor) {
  const OnnxNode* link = chain_link(model, tensor);
  if (link == nullptr) return std::nullopt;
  const int rank = static_cast<int>(tensors.shape(tensor).size());
  if (link->is("DequantizeLinear"))
    return grid_of_node(model, tensors, *link, rank, tensors.type(link->input(0)));
  std::optional<Grid> grid = grid_of(model, tensors, link->input(0));
  if (grid && link->is("Transpose")) {
    const Ints order = transpose_order(*link, rank);
    grid->axis = static_cast<int>(std::find(order.begin(), order.end(), grid->axis) - order.begin());
  }
  return grid;
}

const OnnxNode& own_producer(Model& model, InputSite site) {
  const OnnxNode& reader = model.node(site.node);
  const std::string tensor = reader.input(site.index);
  const OnnxNode& producer = *model.producer(tensor);
  if (model.only_user(tensor) == &reader &&
      std::count(reader.inputs.begin(), reader.inputs.end(), tensor) == 1)
    return producer;
  const std::string copy = model.add(producer.name, producer.op_type, producer.inputs, producer.attributes);
  model.set_input(reader, site.index, copy);
  return *model.producer(copy);
}

void select_constant(Model& model, const Tensors& tensors, InputSite site, int rank, Selection selection) {
  const OnnxNode& reader = model.node(site.node);
  if (chain_link(model, reader.input(site.index)) == nullptr) {
    const Tensor value = known_value(model, tensors, reader.input(site.index));
    return model.set_constant_input(reader, site.index, selected(value, selection));
  }
  const OnnxNode& link = own_producer(model, site);
  if (link.is("Transpose")) {
    selection.axis = static_cast<int>(transpose_order(link, rank)[selection.axis]);
  } else if (is_quantizing(link) && scale_axis(link, rank) == selection.axis) {
    for (const std::size_t index : {1, 2})
      if (!link.input(index).empty() && known_value(model, tensors, link.input(index)).count() > 1)
        select_constant(model, tensors, {link.id, index}, 1, {0, selection.indices});
  }
  select_constant(model, tensors, {link.id, 0}, rank, std::move(selection));
}

void assign_constant(Model& model, const Tensors& tensors, InputSite site, const Tensor& values) {
  const OnnxNode& reader = model.node(site.node);
  if (chain_link(model, reader.input(site.index)) == nullptr) {
    const Tensor old = known_value(model, tensors, reader.input(site.index));
    return model.set_constant_input(reader, site.index, values.cast(old.type()).reshaped(old.shape()));
  }
  const OnnxNode& link = own_producer(model, site);
  Tensor stored = values;
  if (link.is("Transpose")) stored = untransposed(values, transpose_order(link, values.rank()));
  // Where a QuantizeLinear comes first, it is given the real values.
  if (link.is("DequantizeLinear") && !has_quantized_source(model, link.input(0), 4))
    stored = grid_of_node(model, tensors, link, values.rank(), tensors.type(link.input(0))).codes(values);
  assign_constant(model, tensors, {link.id, 0}, stored);
}

}  // namespace pumice::pruning
