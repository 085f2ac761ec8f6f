// trtexec's --exportLayerInfo.
#pragma once

#include <string>

#include "pumice/engine.h"

namespace pumice::trtexec {

/// Unless it is `detailed`, a layer is only its name.
std::string layer_info_json(const Engine& engine, bool detailed);

}  // namespace pumice::trtexec
