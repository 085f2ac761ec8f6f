#include "compress/prune/channel_map.h"

#include <algorithm>

#include "compress/prune/tracer.h"

namespace pumice::pruning {
namespace {

/// Gathers that each take other channels of one tensor leave classes too small to prune by a ratio.
constexpr std::size_t kMostFamiliesOfGather = 4;

/// Applies `choose(atoms of one group)` to every constant that it would change.
void select_slots(Model& model, const Network& network, const ChannelMap& map,
                  const std::function<Ints(std::span<const int>)>& choose) {
  for (const Slot& slot : map.slots) {
    // A bias has a slot even where there is none, since a refit may add one.
    if (model.node(slot.site.node).input(slot.site.index).empty()) continue;
    const std::int64_t width = std::ssize(slot.atoms) / slot.groups;
    Selection selection{.axis = slot.axis};
    for (std::int64_t group = 0; group < slot.groups; ++group)
      selection.indices.push_back(choose(std::span(slot.atoms).subspan(group * width, width)));
    if (selection.indices != std::vector(slot.groups, counting(width)))
      select_constant(model, network.tensors, slot.site, slot.rank, std::move(selection));
  }
}

/// Whether any layer reads these families other than through the Gather.
bool is_read_elsewhere(const Network& network, const ChannelMap& map, const OnnxNode& gather,
                       const std::set<int>& families) {
  std::set<std::string> through{gather.output()};
  for (const OnnxNode* node : network.nodes) {
    const WeightLayer* layer = network.layer_of(*node);
    const Track* in = layer != nullptr ? map.read_by(*layer) : nullptr;
    const bool follows = std::any_of(node->inputs.begin(), node->inputs.end(),
                                     [&](const std::string& input) { return through.contains(input); });
    if (in == nullptr) {
      if (follows) through.insert(node->outputs.begin(), node->outputs.end());
    } else if (!follows && std::any_of(in->atoms.begin(), in->atoms.end(),
                                       [&](int atom) { return families.contains(map.family_of[atom]); })) {
      return true;
    }
  }
  return false;
}

}  // namespace

std::int64_t Survivors::count(std::span<const int> channels) const {
  return std::count_if(channels.begin(), channels.end(), [&](int channel) { return stays[channel]; });
}

const Track* ChannelMap::read_by(const WeightLayer& layer) const {
  const auto track = tracks.find(layer.input());
  return track == tracks.end() || track->second.axis != layer.data_axis || layer.is_depthwise()
             ? nullptr
             : &track->second;
}

ChannelMap map_channels(const Network& network, const TraceOptions& options) {
  Tracer first(network, {});
  ChannelMap map = first.trace(options.tied);
  if (options.gathers == TraceOptions::OwnChannels::Never) return map;

  // Where a Gather's input cannot lose channels, its output still can.
  std::set<int> selecting;
  for (const OnnxNode* gather : first.channel_gathers()) {
    std::set<int> families;
    for (const int atom : map.tracks.at(gather->output()).atoms) {
      families.insert(map.family_of[atom]);
      if (map.family(atom).obstacle || families.size() > kMostFamiliesOfGather) selecting.insert(gather->id);
    }
    if (options.gathers == TraceOptions::OwnChannels::IfShared &&
        is_read_elsewhere(network, map, *gather, families))
      selecting.insert(gather->id);
  }
  return selecting.empty() ? map : Tracer(network, selecting).trace(options.tied);
}

void permute_channels(Model& model, const Network& network, const ChannelMap& map, const Atoms& source) {
  select_slots(model, network, map, [&](std::span<const int> atoms) {
    std::map<int, Ints> positions;
    for (std::int64_t i = 0; i < std::ssize(atoms); ++i) positions[atoms[i]].push_back(i);
    std::map<int, std::size_t> seen;
    Ints indices;
    for (const int atom : atoms) indices.push_back(positions.at(source[atom]).at(seen[atom]++));
    return indices;
  });
  model.remove_dead_code();
}

void remove_channels(Model& model, const Network& network, const ChannelMap& map,
                     const std::vector<bool>& stays) {
  select_slots(model, network, map, [&](std::span<const int> atoms) {
    Ints indices;
    for (std::int64_t i = 0; i < std::ssize(atoms); ++i)
      if (stays[atoms[i]]) indices.push_back(i);
    return indices;
  });
  Survivors survivors;
  for (const int atom : map.atom_of) survivors.stays.push_back(stays[atom]);
  for (const Mend& mend : map.mends) mend(model, survivors);
  model.remove_dead_code();
}

}  // namespace pumice::pruning
