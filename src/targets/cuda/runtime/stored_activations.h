// Where a segment's activations lie, so that any engine can be checked with its own kernels.
#pragma once

#include "runtime/activation.h"
#include "targets/cuda/runtime/launch.h"

namespace pumice::cuda {

struct StoredActivation {
  std::string name;
  Type type;
  int buffer = 0;
  Dim offset;     ///< In bytes.
  Shape strides;  ///< In elements.

  void fields(auto&& visit) {
    visit("name", name);
    visit("type", type);
    visit("buffer", buffer);
    visit("offset", offset);
    visit("strides", strides);
  }
};

/// They stand beside the Code in a segment's program, and are read only when they are needed.
void store_activations(const std::vector<StoredActivation>& activations, Record& program);
/// The error "engine-incompatible" if the program is from a release that did not store them.
std::vector<StoredActivation> stored_activations(const Record& program, const Code& code);

/// Gives each buffer memory of its own.
void unshare_buffers(Code& code);

std::vector<Activation> download_activations(const std::vector<StoredActivation>& activations,
                                             const Code& code, const Addresses& addresses,
                                             const Ints& symbols, const Stream& stream);

}  // namespace pumice::cuda
