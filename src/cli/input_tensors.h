// The tensors that --input names.
#pragma once

#include "cli/commands.h"
#include "cli/model.h"

namespace pumice::cli {

NamedTensors read_inputs(const InputFlags& flags, const std::vector<io::InputSlot>& inputs);

/// In the engine's order, with seeded values for those that were not given.
std::vector<Tensor> complete_inputs(const Engine& engine, NamedTensors given, const InputShapes& shapes);

}  // namespace pumice::cli
