// What SDP does to each element in one pass, and the operations that do it to a part of a layer.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "targets/nvdla/compiler/assembler.h"

namespace pumice::nvdla {

/// A stage's operands that lie in memory.
struct StageOperands {
  /// One for each channel, or none.
  std::vector<std::int16_t> alu, multiplier;
  /// Of the layer's size, or of one pixel.
  std::optional<View> tensor;
};

struct SdpProgram {
  /// All but its cubes.
  Sdp sdp;
  /// X1, X2 and Y.
  std::array<StageOperands, 3> operands;

  SdpStage& stage(std::size_t index) { return index == 0 ? sdp.x1 : index == 1 ? sdp.x2 : sdp.y; }
};

/// The part of a layer's output that one operation makes.
struct Tile {
  Interval channels, rows, columns;
};

/// One operation. `source` and `destination` are the tile's own.
void add_sdp(Assembler& assembler, SdpProgram program, const Cube& source, const View& destination,
             const Tile& tile);

/// From memory to memory, in as many operations as it takes.
void add_sdp_pass(Assembler& assembler, const SdpProgram& program, const View& source,
                  const View& destination);

}  // namespace pumice::nvdla
