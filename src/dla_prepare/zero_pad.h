#pragma once

#include "dla_prepare/preparation.h"

namespace pumice::prepare {

/// What a Pad adds before each of four axes and then after each, if it adds zeros and leaves the batch alone.
std::optional<Ints> zero_pads(const Preparation& p, const EditNode& node);

}  // namespace pumice::prepare
