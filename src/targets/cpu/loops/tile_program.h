// A loop nest as a list of instructions, each of which fills a register for the current tile.
#pragma once

#include <array>
#include <string>

#include "targets/cpu/loops/tiles.h"
#include "targets/cpu/loops/tiling.h"

namespace pumice::cpu {

/// A bit for each loop of a Tiling, and one more for the start of a thread's work.
using LoopSet = std::uint64_t;
constexpr LoopSet kStartOfWork = LoopSet{1} << 63;
constexpr int kMostLoops = 32;

struct TileAccess {
  std::byte* const* base = nullptr;
  std::int64_t byte_offset = 0;
  int element_size = 0;
  /// For each loop of the Tiling, in elements.
  Ints strides;
  std::int64_t outside = 0;
};

struct Instruction {
  enum class Kind : std::uint8_t {
    Constant,    ///< `bits`.
    Coordinate,  ///< Of the loop `index`.
    Fetch,       ///< The access `index`. Arguments 0 and 1, if any, are offsets for its rows and its columns.
    Spread,      ///< Argument 0, repeated along the rows or columns that it lacks.
    Apply,       ///< `function` of the arguments.
    Check,       ///< Fails the run unless argument 0 is true.
  };

  Kind kind = Kind::Constant;
  int element_size = 0;
  /// The axes of the tile that the register has. It is dense.
  bool has_rows = false, has_columns = false;
  /// It runs again when one of these has moved.
  LoopSet depends = kStartOfWork;
  /// Earlier instructions, or -1.
  std::array<int, 3> arguments{-1, -1, -1};
  int index = 0;
  std::int64_t bits = 0;
  LaneFunction function = nullptr;
  LaneParameters parameters;
  TileCopy copy = nullptr;
  TileGather gather = nullptr;
  /// Where its register lies in the thread's scratch memory.
  std::int64_t home = 0;
};

struct TileProgram {
  Tiling tiling;
  /// The last is the output.
  std::vector<TileAccess> accesses;
  /// The last is the result, with all the axes of the tile.
  std::vector<Instruction> instructions;
  std::int64_t scratch_bytes = 0;
  /// Null where the result replaces the output.
  TileFold fold = nullptr;
  LaneParameters fold_parameters;
  std::string layer;

  void run() const;
};

}  // namespace pumice::cpu
