// The limits that a Jetson's DLA sets on each kind of layer.
#pragma once

#include "targets/dla/partition.h"
#include "targets/dla/profiles/profile.h"

namespace pumice::dla {

extern const Rule kLimitRule;

/// Each limit that the primitives of one ONNX node break. Its operator is supported, and its shapes are
/// fixed.
std::vector<Decision> layer_limits(const Graph& graph, const Cut& cut, const Source& source,
                                   const Profile& profile);

}  // namespace pumice::dla
