// What a trace learns about a model's channels, and how that becomes atoms and classes.
#pragma once

#include <set>

#include "base/disjoint_sets.h"
#include "compress/prune/channel_map.h"

namespace pumice::pruning {

/// Until finish(), each channel that a node gives has a number of its own, which is what tracks hold.
class Ties {
 public:
  Atoms add_channels(const OnnxNode& source, std::int64_t count);
  /// Ties each to the one in the same place. True if any were not yet.
  bool tie(const Atoms& a, const Atoms& b);
  bool are_tied(const Atoms& a, const Atoms& b);

  /// Weakest first. Of several, the strongest is the one that the user is told.
  enum class Hold : std::uint8_t {
    Selected,  ///< A Gather reads them by their indices.
    Residual,
    Count,  ///< They can change places, but none can go.
    Order,  ///< Neither.
  };
  void hold(const Atoms& channels, Hold strength, Decision why);
  /// Each of `groups` equal parts must keep as many as the others.
  void balance(const Atoms& channels, std::int64_t groups);
  /// A node takes the channels at these positions.
  void note_selection(const Atoms& channels, const Ints& positions);

  /// Fills in the map's families and `atom_of`, and renumbers its tracks and slots.
  void finish(const Network& network, bool residuals_may_go, ChannelMap& map);

 private:
  struct Held {
    Atoms channels;
    Hold strength;
    Decision why;
  };

  int root(int channel);
  /// A number for each atom, equal for those of one class.
  std::vector<int> classify(const ChannelMap& map);
  /// The classes of each group in turn, if every group is one whole class.
  std::optional<std::vector<int>> group_classes(const Atoms& channels, std::int64_t groups,
                                                const std::vector<int>& classes);
  std::vector<int> settle_groups(const ChannelMap& map, DisjointSets& family_of_class);
  void add_obstacles(bool residuals_may_go, ChannelMap& map);

  DisjointSets tied_;
  std::vector<std::pair<const OnnxNode*, Atoms>> sources_;
  std::vector<Held> held_;
  std::vector<std::pair<Atoms, std::int64_t>> balanced_;
  std::vector<std::pair<Atoms, Ints>> selections_;
};

}  // namespace pumice::pruning
