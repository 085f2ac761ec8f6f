// A Shape node gives a number of channels, which pruning changes. That is harmless only where the number ends
// up as a size that pruning sets anyway.
#include <fmt/core.h>

#include <algorithm>

#include "compress/prune/tracer.h"

namespace pumice::pruning {
namespace {

/// Longer lists are data, not sizes.
constexpr std::int64_t kLongestSizeList = 64;

/// The input of a Concat or a Cast that holds an element of its output, and the position there.
std::optional<std::pair<std::size_t, std::int64_t>> piece_holding(const Model& model, const Tensors& tensors,
                                                                  const OnnxNode* node,
                                                                  std::int64_t position) {
  if (node == nullptr || !(node->is("Concat") || node->is("Cast") || node->is("Identity")))
    return std::nullopt;
  for (std::size_t i = 0; i < node->inputs.size(); ++i) {
    const std::optional<Tensor> edited = model.constant(node->input(i));
    const std::int64_t length = edited ? edited->count() : element_count(tensors.shape(node->input(i)));
    if (position < length) return std::pair(i, position);
    position -= length;
  }
  return std::nullopt;
}

/// The list, if a constant may replace it once one element is set.
std::optional<Tensor> replaceable_list(const Model& model, const Tensors& tensors,
                                       const std::string& tensor) {
  if (std::optional<Tensor> stored = model.constant(tensor)) return stored;
  if (!tensors.has(tensor)) return std::nullopt;
  return element_count(tensors.shape(tensor)) == 1 ? tensors.value_at_these_shapes(tensor)
                                                   : tensors.constant(tensor);
}

}  // namespace

std::vector<Tracer::SizeOrigin> Tracer::origins(const std::string& tensor) const {
  const auto found = sizes_.find(tensor);
  return found != sizes_.end() ? found->second
                               : std::vector<SizeOrigin>(element_count(tensors_.shape(tensor)));
}

bool Tracer::follow_sizes(const OnnxNode& node) {
  if (node.is("Shape")) {
    if (!tensors_.has(node.input(0)) || !tensors_.has(node.output())) return false;
    std::vector<SizeOrigin>& sizes = sizes_[node.output()];
    sizes.assign(element_count(tensors_.shape(node.output())), {.follows_others = true});
    const Track* in = track(node.input(0));
    const int place =
        in == nullptr ? -1 : in->axis - std::max(axis_of(node.input(0), node.integer("start", 0)), 0);
    if (place >= 0 && place < std::ssize(sizes)) sizes[place] = {.counts = {node.input(0)}, .is_count = true};
    return true;
  }
  const auto is_size = [&](const std::string& tensor) { return sizes_.contains(tensor); };
  const auto is_short_list = [&](const std::string& tensor) {
    return tensor.empty() || (tensors_.has(tensor) && track(tensor) == nullptr && rank(tensor) <= 1 &&
                              element_count(tensors_.shape(tensor)) <= kLongestSizeList);
  };
  if (!node.domain.empty() || node.outputs.size() != 1 ||
      std::none_of(node.inputs.begin(), node.inputs.end(), is_size) ||
      !std::all_of(node.inputs.begin(), node.inputs.end(), is_short_list) || !is_short_list(node.output()) ||
      !tensors_.value_at_these_shapes(node.output()))
    return false;

  const std::int64_t count = element_count(tensors_.shape(node.output()));
  const std::vector<SizeOrigin> first = origins(node.input(0));
  const auto at = [&](std::int64_t index) { return first.at(index < 0 ? index + std::ssize(first) : index); };
  const bool only_moves_first = std::none_of(node.inputs.begin() + 1, node.inputs.end(), is_size);
  std::vector<SizeOrigin> sizes;
  if (node.is("Concat")) {
    for (const std::string& input : node.inputs)
      for (const SizeOrigin& origin : origins(input)) sizes.push_back(origin);
  } else if (only_moves_first && (node.is("Cast") || node.is("Identity") || node.is("Squeeze") ||
                                  node.is("Unsqueeze") || node.is("Reshape"))) {
    sizes = first;
  } else if (only_moves_first && node.is("Gather")) {
    const Ints indices = listed(node, "indices", 1).value();
    for (const std::int64_t index : indices) sizes.push_back(at(index));
  } else if (only_moves_first && node.is("Slice") &&
             (node.input(4).empty() || listed(node, "steps", 4) == Ints{1})) {
    const std::int64_t start = std::max(listed(node, "starts", 1).value().at(0), -std::ssize(first));
    for (std::int64_t i = 0; i < count; ++i) sizes.push_back(at(start + i));
  } else {
    // Arithmetic goes element by element. Of anything else, any element may depend on any.
    const bool is_elementwise =
        node.is("Add") || node.is("Sub") || node.is("Mul") || node.is("Div") || node.is("Floor");
    sizes.resize(count);
    for (const std::string& input : node.inputs) {
      if (!is_size(input)) continue;
      const std::vector<SizeOrigin>& own = sizes_.at(input);
      for (std::int64_t i = 0; i < count; ++i) {
        for (std::int64_t j = 0; j < std::ssize(own); ++j) {
          if (is_elementwise && std::ssize(own) == count && i != j) continue;
          sizes[i].counts.insert(own[j].counts.begin(), own[j].counts.end());
          sizes[i].follows_others = sizes[i].follows_others || own[j].follows_others;
        }
      }
    }
  }
  sizes_[node.output()] = std::move(sizes);
  return true;
}

Tracer::Refusal Tracer::mend_size(const OnnxNode& node, std::size_t input, std::int64_t position,
                                  Atoms channels, std::optional<std::int64_t> fixed) {
  const SizeOrigin origin = origins(node.input(input)).at(position);
  if (origin.is_count && ties_.are_tied(track(*origin.counts.begin())->atoms, channels)) {
    mended_.emplace(input, position);
    return std::nullopt;
  }
  // The way from the node up to a list that a constant can replace.
  std::vector<std::size_t> path{input};
  std::string tensor = node.input(input);
  std::int64_t place = position;
  while (!replaceable_list(network_.model, tensors_, tensor)) {
    const OnnxNode* producer = network_.model.producer(tensor);
    const auto piece = piece_holding(network_.model, tensors_, producer, place);
    if (!piece) return "whose sizes are computed in a way that pruning cannot follow";
    path.push_back(piece->first);
    tensor = producer->input(piece->first);
    place = piece->second;
  }
  mended_.emplace(input, position);
  const bool depends_on_counts = !origin.counts.empty();
  map_.mends.emplace_back([=, &tensors = tensors_, id = node.id, channels = std::move(channels)](
                              Model& model, const Survivors& survivors) {
    const std::int64_t kept = survivors.count(channels);
    InputSite site{id, path[0]};
    for (std::size_t i = 1; i < path.size(); ++i) site = {own_producer(model, site).id, path[i]};
    const OnnxNode& reader = model.node(site.node);
    const Tensor list = replaceable_list(model, tensors, reader.input(site.index)).value();
    Ints values = to_ints(list);
    values[place] = fixed.value_or(kept);
    if (values != to_ints(list) || depends_on_counts)
      model.set_constant_input(reader, site.index, int64_tensor(list.shape(), values).cast(list.type()));
  });
  return std::nullopt;
}

void Tracer::hold_counts(const SizeOrigin& origin, const std::string& why) {
  for (const std::string& tensor : origin.counts) hold(track(tensor)->atoms, Ties::Hold::Count, why);
}

void Tracer::hold_counted(const OnnxNode& node) {
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    const auto sizes = sizes_.find(node.input(i));
    if (sizes == sizes_.end()) continue;
    for (std::int64_t j = 0; j < std::ssize(sizes->second); ++j)
      if (!mended_.contains({i, j}))
        hold_counts(sizes->second[j], fmt::format("{} reads their number", describe(node)));
  }
}

}  // namespace pumice::pruning
