// Loadables written operation by operation, for the tests and the fuzzer.
#pragma once

#include <random>

#include "targets/nvdla/loadable/loadable.h"

namespace pumice::nvdla::samples {

class Builder {
 public:
  explicit Builder(const Hardware& hardware, Precision precision = Precision::Int8)
      : hardware(hardware), precision(precision) {}

  Cube scratch(Field channels, Field height, Field width);
  Cube input(Field channels, Field height, Field width);
  /// Binds the cube's memory.
  void output(const Cube& cube);
  Cube constant(const Bytes& bytes);

  /// With its banks, and its weights in storage order. The output's size follows from `conv`'s strides and
  /// pads.
  Conv conv(const Cube& src, Field kernels, Field height, Field width, const Bytes& weights, Conv conv = {});
  /// One that does nothing, into new memory.
  Sdp sdp(const Cube& src);
  /// The output's size follows from `pdp`'s window, strides and pads.
  Pdp pdp(const Cube& src, Pdp pdp);

  template <class Work>
  Work add(const Work& work) {
    task.operations.push_back({work});
    return work;
  }
  /// Links the operations so that each chain of wires waits for the one before.
  Loadable finish();

  const Hardware& hardware;
  Precision precision;
  DlaTask task;
  Loadable loadable;
};

DlaTask& first_task(Loadable& loadable);

template <class Work>
Work& work_at(Loadable& loadable, Field index) {
  return std::get<Work>(first_task(loadable).operations.at(index).work);
}

template <class Element>
Bytes bytes_of(const std::vector<Element>& elements) {
  return Bytes::copy_of(elements.data(), elements.size() * sizeof(Element));
}

struct Sample {
  Loadable loadable;
  Bytes input;
};
/// One or two random layers, of any engine and precision that `hardware` has. A seed gives the same sample
/// everywhere.
Sample random_sample(const Hardware& hardware, unsigned seed);
/// Likewise, with a convolution of interleaved pixels first.
Sample random_image_sample(const Hardware& hardware, unsigned seed);

/// Reads the file, and runs it on each configuration that takes it and finds it small. Gives how many did.
/// Only bad or unsupported input may be refused; all else is thrown on.
int run_if_valid(std::string_view file);

}  // namespace pumice::nvdla::samples
