// Runs that each go on from the last, as the steps of a decoder or of a recurrent network do.
#pragma once

#include <memory>

#include "pumice/engine.h"

namespace pumice {

/// It keeps the outputs that BuildOptions::carry names on the engine's device, and gives them to the next run
/// as inputs. One thread uses it at a time. It keeps its engine alive.
class Sequence {
 public:
  explicit Sequence(const Engine& engine);
  Sequence(Sequence&&) noexcept;
  Sequence& operator=(Sequence&&) noexcept;
  ~Sequence();

  /// Takes the inputs that are not carried, and gives the outputs that are not. In the first run, a carried
  /// input that grows is empty, and any other holds zeros. One that is given takes the place of what was
  /// kept.
  NamedTensors run(const NamedTensors& inputs);
  /// Copies of what the next run would take, by the inputs' names.
  NamedTensors carried() const;
  /// The next run is a first one again.
  void reset();

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace pumice
