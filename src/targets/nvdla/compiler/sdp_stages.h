// Fills SDP's units in their fixed order: X1 and X2 each have an ALU, a multiplier and a ReLU, and Y has a
// multiplier, an ALU and a table. Operands are in the units of the value that SDP holds.
#pragma once

#include <span>

#include "targets/nvdla/compiler/sdp_program.h"

namespace pumice::nvdla {

/// Integers of 16 bits that stand for themselves divided by 2^shift.
struct FixedPoint {
  std::vector<double> integers;
  int shift = 0;
};

/// With as many bits as the largest leaves. None but zero becomes zero.
FixedPoint fixed_point(std::span<const double> factors);

/// Each call refuses where no unit of its kind is left. A list has one number, or one for each channel.
class SdpStages {
 public:
  SdpStages(const Hardware& hardware, Precision precision, Extent extent);

  void alu(AluOp op, std::span<const double> operands);
  /// Integer operands are shifted left by `shift`.
  void alu(AluOp op, const View& tensor, int shift);
  void multiply(std::span<const double> factors, Activation activation = Activation::None);
  /// The tensor's zero point is taken off it, and an integer product is shifted right by `truncate`.
  void multiply(const View& tensor, int truncate);
  void relu();
  void lookup(Field lut_index);

  SdpProgram finish(Convertor output) &&;

 private:
  enum class Unit : std::uint8_t { Alu, Multiplier, Relu, Table };
  /// Which stages can do it.
  enum class Stages : std::uint8_t { Any, OnlyX, OnlyY };

  /// The two operands of a stage share one way of being read, so a tensor has a stage to itself.
  std::size_t take(Unit unit, Stages allowed, bool is_tensor);
  void set_tensor(std::size_t stage, const View& tensor);
  void set_constants(std::size_t index, Unit unit, std::span<const double> numbers);

  const Hardware& hardware_;
  bool is_integer_;
  Extent extent_;
  SdpProgram program_;
  std::size_t next_unit_ = 0;
};

/// All of them are the same.
bool is_uniform(std::span<const double> numbers);
double largest_magnitude(std::span<const double> numbers);

}  // namespace pumice::nvdla
