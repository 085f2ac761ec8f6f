// Single layers that strain the convolution kernels, for tests of every candidate rather than the chosen one.
#pragma once

#include "support/cases.h"

namespace pumice::test {

struct AwkwardLayer {
  std::string name;
  Ints input;
  ConvSpec conv;
  enum class Ending { Relu, Residual, Shortcut, FloatOutput } ending = Ending::Relu;
};

const std::vector<AwkwardLayer>& awkward_layers();

/// In INT8 the layer has scales of its own.
Case awkward_case(const AwkwardLayer& layer, Precision precision, bool sparse);

}  // namespace pumice::test
