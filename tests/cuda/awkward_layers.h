// Single layers that strain the convolution kernels, for tests of every candidate rather than the chosen one.
#pragma once

#include "support/cases.h"

namespace pumice::test {

struct AwkwardLayer {
  std::string name;
  Ints input;
  ConvSpec conv;
  enum class Ending {
    Relu,
    Residual,
    Shortcut,
    FloatOutput,
    Chain,
    Pool,
    Bottleneck,
    Projection
  } ending = Ending::Relu;
  /// Of the 1x1 convolution that ends a Chain, or the pool that ends a Pool.
  ConvSpec next;
  /// Of the 1x1 convolution between the two in a Bottleneck, or in a Projection, whose residual is a strided
  /// 1x1 convolution.
  std::int64_t wide = 0;
  /// With which the rest of the network reads the wide tensor.
  std::int64_t last_stride = 1;

  /// Whether Hopper runs it with what follows, which other targets do not.
  bool is_region() const { return ending >= Ending::Chain; }
};

const std::vector<AwkwardLayer>& awkward_layers();

/// In INT8 the layer has scales of its own.
Case awkward_case(const AwkwardLayer& layer, Precision precision, bool sparse);

}  // namespace pumice::test
