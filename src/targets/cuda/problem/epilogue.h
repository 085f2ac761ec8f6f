// What follows a convolution's sums: scale and bias, the fused expression, and storage. It is written as
// members of the kernel's arguments; kernels/generic/output_batch.cuh lists them.
#pragma once

#include <memory>

#include "targets/cuda/codegen/matrix_access.h"

namespace pumice::cuda {

struct PlainProduct;

struct Epilogue {
  /// value = expr(sum * scale + bias). It may be empty.
  Expr expr;
  /// With 2, each result comes from two neighbouring channels, which are the Accumulators 0 and 1. There are
  /// then no operands.
  int sums_per_result = 1;
  /// By channel. The bias has an entry for each; an empty scale is 1.
  std::vector<float> scale, bias;
  /// If it is set, it gives what to add to each channel's bias. That takes too long to do for every proposal.
  std::function<std::vector<float>()> further_bias;

  /// What Operand terms read, by their index: a constant for each channel, or any other tensor.
  std::map<int, std::vector<float>> channel_operands;
  std::map<int, MatrixView> operands;
  MatrixView output;
  /// It is set where the kernel multiplies data that is not a result's own by zero weights, which makes a NaN
  /// of a NaN or an infinity. The kernel then reports a sum that is NaN, and the run is done again with this.
  std::shared_ptr<PlainProduct> exact;

  std::int64_t channels() const { return std::ssize(bias); }
  /// The registers that one pixel's operands take in a thread with `lanes` channels.
  int operand_words(int lanes) const;
  /// Roughly, the instructions for one result.
  double instructions() const;
};

/// Roughly, for one result.
double instructions_of(const Expr& expr);
/// Whether its result never falls as the accumulator rises, so that a max pool may come before it.
bool never_falls(const Expr& expr);

/// Whether finite inputs give it a finite result, which moves only a little when they do.
bool is_smooth(const Expr& expr);

/// For KernelCall::in_place: a residual that lies as the output does.
std::optional<std::pair<int, int>> residual_in_place(const Epilogue& epilogue);

/// Of the table of constants, for each channel.
int most_channel_words(const Epilogue& epilogue);

/// Writes what every kernel needs, for a thread that has `lanes` results at a time. The table of channel
/// constants is padded to `padded_channels`.
void write_epilogue(KernelWriter& writer, const Epilogue& epilogue, int lanes, std::int64_t padded_channels);

/// Adds load_operands() and store_output(), for a kernel whose threads reach memory themselves.
void write_direct_access(KernelWriter& writer, const Epilogue& epilogue, int lanes);

/// For a kernel whose threads have each even pixel with the next. If the output is planar, as a model's often
/// is, storing the two together fills whole sectors.
void write_paired_store(KernelWriter& writer, const Epilogue& epilogue);

}  // namespace pumice::cuda
