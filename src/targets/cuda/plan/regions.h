// Kernels that span several nodes. A finder matches the graph's structure, and claims the nodes where the
// cost model says that one kernel beats theirs.
#pragma once

#include <functional>
#include <map>

#include "ir/graph.h"

namespace pumice::cuda {

class Lowering;

struct Region {
  std::vector<NodeId> nodes;
  /// The one of them in whose place it is lowered: all that it reads is ready there, and nothing that it
  /// writes has been needed yet.
  NodeId anchor{};
  std::function<void(Lowering&)> lower;
};

class Regions {
 public:
  bool is_claimed(NodeId node) const { return region_of_.contains(node); }
  /// Null unless the node is claimed.
  const Region* find(NodeId node) const {
    return is_claimed(node) ? &regions_[region_of_.at(node)] : nullptr;
  }

  /// Its nodes must not be claimed yet.
  void claim(Region region) {
    for (const NodeId node : region.nodes) region_of_[node] = regions_.size();
    regions_.push_back(std::move(region));
  }

  /// Why a region that matched was not made, for the layer of `node`.
  void decline(const Node& node, Decision decision) { declined_.emplace(&node, std::move(decision)); }
  void append_declined(const Node& node, std::vector<Decision>& decisions) const {
    for (auto [entry, end] = declined_.equal_range(&node); entry != end; ++entry)
      decisions.push_back(entry->second);
  }

 private:
  std::vector<Region> regions_;
  std::map<NodeId, std::size_t> region_of_;
  std::multimap<const Node*, Decision> declined_;
};

/// Runs each finder. Nothing has been laid out yet.
Regions find_regions(const Lowering& lowering);

}  // namespace pumice::cuda
