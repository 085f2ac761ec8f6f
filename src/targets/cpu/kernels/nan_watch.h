// Two fast kernels are right only for ordinary data, so a run that meets any other is done again without
// them:
//
// - oneDNN's ReLU and clip turn a NaN into a number. Looking for one beforehand would cost a pass over the
//   data, but x86's MAXPS and MINPS raise the "invalid" flag when they meet one, which costs nothing.
// - Merged groups multiply their neighbours' data by zero, which makes a NaN of a NaN or an infinity.
#pragma once

#include "targets/cpu/kernels/onednn.h"

namespace pumice::cpu {

bool loses_nan(const std::vector<onednn::PostOp>& post_ops);

class NanWatch {
 public:
  /// Whether this processor's flags can tell that a post-op met a NaN.
  static bool watches_post_ops();

  // Around a primitive whose post-ops lose a NaN.
  void start() const;
  void stop();

  /// For a kernel that has looked at its data itself.
  void raise_alarm() { alarm_ = true; }

  /// Whether a kernel may have met such data since the last call.
  bool take_alarm();

 private:
  bool alarm_ = false;
  /// Clearing the other threads' flags takes time, so it waits until one of them has been found raised.
  bool clears_all_threads_ = false;
};

}  // namespace pumice::cpu
