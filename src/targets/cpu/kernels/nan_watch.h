// oneDNN's ReLU and clip turn a NaN into a number, and looking for one beforehand would cost a pass over the
// data. But x86's MAXPS and MINPS raise the "invalid" flag when they meet one, which costs nothing. A run
// that raises it is done again with those activations in a pass of Pumice's own.
#pragma once

#include "targets/cpu/kernels/onednn.h"

namespace pumice::cpu {

bool loses_nan(const std::vector<onednn::PostOp>& post_ops);

class NanWatch {
 public:
  /// Whether this processor's flags can tell.
  static bool is_possible();

  // Around a primitive whose post-ops lose a NaN.
  void start() const;
  void stop();

  /// Whether one of them may have met a NaN since the last call.
  bool take_alarm();

 private:
  bool alarm_ = false;
  /// Clearing the other threads' flags takes time, so it waits until one of them has been found raised.
  bool clears_all_threads_ = false;
};

}  // namespace pumice::cpu
