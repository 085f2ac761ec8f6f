// From a chain of steps on real numbers to one pass of SDP.
#pragma once

#include "targets/nvdla/compiler/sdp_program.h"
#include "targets/nvdla/compiler/steps.h"

namespace pumice::nvdla {

/// What SDP receives: real = (received + offset) * unit + bias. Each list has an entry for each channel.
struct Incoming {
  std::vector<double> offset, unit, bias;
  /// No real value is larger.
  double bound = 0;
  /// A convolution's sums, whose unit is fine enough for a bias. The codes of a tensor have no such unit.
  bool is_sums = false;
};

Incoming incoming_from(const View& source);

/// Refuses steps that do not fit one pass. Their tensors must have been found.
SdpProgram plan_sdp(Assembler& assembler, Incoming incoming, Steps steps, Extent extent, Format format);

}  // namespace pumice::nvdla
