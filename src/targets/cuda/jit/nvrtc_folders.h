#pragma once

#include <string>

namespace pumice::cuda {

/// One more place to look for NVRTC. Call it before anything is built.
void add_nvrtc_folder(std::string folder);

}  // namespace pumice::cuda
