// Which channels of a model's tensors are tied together, and what must change when some move or go.
//
// Channels that can only go together make an atom: a filter, say, with its batch norm's entry, its depthwise
// filter and a column of each layer that reads them. Atoms that lie in the same tensors in the same way make
// a class. Those of a class can change places without changing the function, and any of them can go.
#pragma once

#include <functional>

#include "compress/prune/network.h"
#include "pumice/layer.h"

namespace pumice::pruning {

using Atoms = std::vector<int>;

/// The channels of a tensor.
struct Track {
  int axis = 0;
  /// One for each index along the axis.
  Atoms atoms;
  /// How much each varies, relative to the others, as far as the weights alone tell.
  std::vector<float> spreads;
};

/// An axis of a constant that runs over channels.
struct Slot {
  InputSite site;
  int rank = 1, axis = 0;
  /// Of every group in turn, for the weights of a grouped convolution.
  Atoms atoms;
  std::int64_t groups = 1;
};

/// Classes that must keep the same number of atoms: the groups of a convolution, or else just one.
struct Family {
  std::vector<Atoms> classes;
  /// The first node that gives them.
  const OnnxNode* source = nullptr;
  /// Why none can go.
  std::optional<Decision> obstacle;
  /// Why they cannot change places.
  std::optional<Decision> order_obstacle;
  /// Each layer's width changes by a multiple of this, when each class loses an atom.
  std::int64_t multiplicity = 1;

  std::int64_t size() const { return std::ssize(classes[0]); }
};

/// Says whether a channel stays, by the numbers that the tracer gave them.
struct Survivors {
  std::vector<bool> stays;

  std::int64_t count(std::span<const int> channels) const;
};
/// Mends a node's sizes or indices for the channels that stay.
using Mend = std::function<void(Model&, const Survivors&)>;

struct ChannelMap {
  /// By tensor.
  std::map<std::string, Track> tracks;
  std::vector<Slot> slots;
  std::vector<Mend> mends;
  /// In the order of their sources.
  std::vector<Family> families;
  /// By the tracer's numbers. Atoms are numbered below its size.
  Atoms atom_of;
  /// By atom.
  std::vector<int> family_of;

  const Family& family(int atom) const { return families[family_of[atom]]; }
  /// The channels that the layer sums over. Null if it is depthwise, or they are no layer's.
  const Track* read_by(const WeightLayer& layer) const;
};

struct TraceOptions {
  /// Channels that a residual add ties together may go.
  bool tied = false;
  /// When a Gather has channels of its own, which go from its indices while its input keeps them.
  enum class OwnChannels : std::uint8_t {
    Never,
    IfHeld,    ///< Its input cannot lose them.
    IfShared,  ///< That, or other layers read its input too.
  } gathers = OwnChannels::IfHeld;
};

/// The map refers to the network's tensors, so that must outlive it.
ChannelMap map_channels(const Network& network, const TraceOptions& options);

/// Each atom takes what `source[atom]` had, which must be of its class.
void permute_channels(Model& model, const Network& network, const ChannelMap& map, const Atoms& source);
/// `model` is the network's or a copy of it.
void remove_channels(Model& model, const Network& network, const ChannelMap& map,
                     const std::vector<bool>& stays);

}  // namespace pumice::pruning
