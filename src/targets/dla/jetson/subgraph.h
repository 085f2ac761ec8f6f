// One subgraph on a Jetson's DLA: its fused layers, their precision, and their estimated times.
#pragma once

#include <map>

#include "targets/dla/division.h"

namespace pumice::dla {

struct JetsonLayer {
  NodeId node{};
  bool is_int8 = false;
};

struct JetsonSubgraph {
  /// Fused. Its values keep the model's types.
  Graph graph;
  std::vector<JetsonLayer> layers;
  /// How the DLA holds each computed value, by its id: as Float16, or as Int8 with a scale.
  std::vector<Type> storage;

  const Type& storage_of(ValueId value) const { return storage[static_cast<int>(value)]; }
  /// With its channels padded to 32 bytes.
  double stored_bytes(ValueId value) const;
};

/// `graph` holds only what the DLA takes. Values that have no name get one that starts with `prefix`.
JetsonSubgraph lower_subgraph(Graph graph, const std::string& prefix, const BuildOptions& options);

/// Sigmoid, Tanh, LRN and their like, which run in FP16.
bool uses_lookup(const Node& node);

/// What a layer's time is made of.
struct LayerCost {
  /// Those that the array does, with the multipliers that stand idle.
  double operations = 0;
  /// Of its weights, and of all that passes to or from DRAM.
  double weight_bytes = 0, dram_bytes = 0;
  double array_ms = 0, element_ms = 0, memory_ms = 0;
};
LayerCost layer_cost(const JetsonSubgraph& subgraph, const JetsonLayer& layer, const Profile& profile);

/// By name, why FP16 may not hold a tensor. It takes the whole model, since the cause may lie on the GPU.
using WideTensors = std::map<std::string, std::string_view>;
WideTensors wide_tensors(const Graph& model, const Job& job);

/// The segment's layers, one for each of the subgraph's, and its memory. It has no program.
Segment describe_subgraph(const JetsonSubgraph& subgraph, const WideTensors& wide, const Job& job);
double weight_bytes(const JetsonSubgraph& subgraph, const Profile& profile);

/// Says whether a layer with 2:4 weights runs sparse, and each reason why not.
void decide_sparsity(const Node& node, const LayerCost& cost, const Job& job, Layer& layer);
/// The faults that have been reported for a convolution like this one.
std::vector<Decision> reported_faults(const Graph& graph, const Node& conv, bool is_int8,
                                      const Profile& profile);

/// Gives the segment the program that runs it on this machine, and counts the layers that have no NVDLA form.
int add_simulation(const JetsonSubgraph& subgraph, const Job& job, Segment& segment);

/// That of the AGX module.
Roofline gpu_roofline(const Profile& profile);
/// The layers that the Jetson's GPU would run for a simplified graph, with times from its roofline.
Segment describe_on_gpu(Graph graph, const std::string& prefix, const Job& job);

}  // namespace pumice::dla
