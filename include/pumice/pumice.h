// The whole public API. See docs/cpp-api.md.
#pragma once

#include "pumice/build.h"
#include "pumice/calibrate.h"
#include "pumice/devices.h"
#include "pumice/dla_prepare.h"
#include "pumice/engine.h"
#include "pumice/error.h"
#include "pumice/gpu_memory.h"
#include "pumice/layer.h"
#include "pumice/options.h"
#include "pumice/plugin.h"
#include "pumice/prune.h"
#include "pumice/quantize.h"
#include "pumice/rewrite.h"
#include "pumice/tensor.h"
#include "pumice/verify.h"
#include "pumice/version.h"
