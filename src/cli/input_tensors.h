// The tensors that --input names.
#pragma once

#include "cli/commands.h"
#include "cli/model.h"

namespace pumice::cli {

/// Each of `files` is NAME=FILE. Several for one input make a batch.
NamedTensors read_inputs(const std::vector<std::string>& files, const ImageFlags& image,
                         const std::vector<io::InputSlot>& inputs);

/// In the engine's order, with seeded values for those that were not given.
std::vector<Tensor> complete_inputs(const Engine& engine, NamedTensors given, const InputShapes& shapes);

}  // namespace pumice::cli
