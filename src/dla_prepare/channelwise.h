// Runs of nodes that treat all channels alike and each alone, so that channels may be chosen before or after
// them.
#pragma once

#include "dla_prepare/preparation.h"

namespace pumice::prepare {

/// An activation, a pool, or arithmetic whose constants are single numbers.
bool treats_channels_alike(const Preparation& p, const EditNode& node);

/// The node's inputs that are not constants.
std::vector<std::string> varying_inputs(const Preparation& p, const EditNode& node);

struct Run {
  /// In order. They read only the run's start and each other, and nothing else reads what lies between.
  std::vector<const EditNode*> nodes;
  std::string end;
};

/// The shortest such run from `start`: one node, or a diamond such as x * sigmoid(x).
std::optional<Run> run_from(const Preparation& p, const std::string& start);

}  // namespace pumice::prepare
