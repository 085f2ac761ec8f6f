// Walks a segment's steps, waiting on the stream wherever the host must decide.
#pragma once

#include "targets/cuda/runtime/launch.h"

namespace pumice::cuda {

using Launcher = std::function<void(const Launch&)>;

/// It sets the `symbols` that come from data.
void perform_steps(const Code& code, const Stream& stream, const Addresses& addresses, Ints& symbols,
                   const Launcher& launch);

}  // namespace pumice::cuda
