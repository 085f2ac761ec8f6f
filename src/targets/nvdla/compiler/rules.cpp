#include "targets/nvdla/compiler/rules.h"

#include <fmt/core.h>

namespace pumice::nvdla {

const Rule kOperatorRule("nvdla-operator",
                         "The open NVDLA runs convolutions, products with constant weights, pools, LRN, "
                         "elementwise work and moves along channels, rows and columns, a sample at a time.");
const Rule kLimitRule("nvdla-limit", "Sizes, windows and strides must fit the NVDLA's registers.");
const Rule kBufferRule("nvdla-buffer",
                       "A convolution's input rows and weights share the banks of one buffer. A layer that "
                       "does not fit is split by height, width and channel.");
const Rule kPrecisionRule("nvdla-precision",
                          "nv_full computes in FP16 or INT8, and nv_large and nv_small only in INT8, where "
                          "each tensor that a layer reads or writes needs a scale.");
const Rule kScaleRule("nvdla-scale",
                      "A tensor with no INT8 scale of its own takes that of a tensor which holds the same "
                      "values, if that clips it for none of its readers.");
const Rule kElementwiseRule("nvdla-elementwise",
                            "One pass of the NVDLA's SDP has two stages that add and multiply and, but for "
                            "nv_small, a third that ends in a look-up table.");
const Rule kLookupRule("nvdla-lookup",
                       "The NVDLA takes a function of one input from a table: exactly for INT8 codes, and "
                       "otherwise by interpolation, if that is close enough.");
const Rule kChannelSlicesRule("nvdla-channel-slices",
                              "The NVDLA has no groups, so a grouped or depthwise convolution runs in slices "
                              "of channels, each a small dense one.");
const Rule kMoveRule("nvdla-move",
                     "Channels lie in memory in atoms of 32 or 8 bytes. A concatenation or a slice on their "
                     "boundaries is free, and any other takes a pass.");

void refuse(const Rule& rule, std::string why, std::string fix) {
  throw Refusal{rule.declined(std::move(why), std::move(fix))};
}

void require_at_most(std::int64_t number, std::int64_t most, std::string_view what, std::string_view engine) {
  if (number > most)
    refuse(kLimitRule, fmt::format("{} is {}, and {} takes at most {}", what, number, engine, most));
}

}  // namespace pumice::nvdla
