// The look-up tables of SDP's Y stage and of CDP, which choose alike but interpolate differently.
#pragma once

#include "targets/nvdla/loadable/operations.h"

namespace pumice::nvdla::sim {

std::int64_t look_up_for_sdp(const Lut& lut, std::int64_t x);
std::int64_t look_up_for_cdp(const Lut& lut, std::int64_t x);
/// These give fp17 values.
float look_up_for_sdp(const Lut& lut, float x);
float look_up_for_cdp(const Lut& lut, float x);

}  // namespace pumice::nvdla::sim
