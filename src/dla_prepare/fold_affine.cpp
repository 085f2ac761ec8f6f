// conv(x) * a + b -> conv(x) with other weights and bias.
#include "compress/rewrite/fold_into_conv.h"
#include "dla_prepare/rewrites.h"

namespace pumice::prepare {
namespace {

Outcome fold_channel_arithmetic(Preparation& p, const EditNode& node) {
  const EditNode* conv = fold_affine_into_conv(p, node);
  if (conv == nullptr) return std::nullopt;
  return "it is folded into " + describe(*conv);
}

}  // namespace

const DlaRewrite kFoldAffine{
    {"prepare-fold-affine",
     "A batch norm, or arithmetic with a constant for each channel, goes into the convolution before it."},
    fold_channel_arithmetic};

}  // namespace pumice::prepare
