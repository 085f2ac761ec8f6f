#include "targets/cpu/loops/tile_program.h"

#include <algorithm>
#include <cstring>

#include "ir/run_checks.h"
#include "targets/cpu/loops/parallel.h"

namespace pumice::cpu {
namespace {

/// One thread's way through its share of the tiles.
class TileWalker {
 public:
  explicit TileWalker(const TileProgram& program)
      : program_(program),
        tiling_(program.tiling),
        scratch_(thread_scratch(program.scratch_bytes + std::ssize(program.instructions) * kPointerSize)),
        registers_(reinterpret_cast<std::byte**>(scratch_ + program.scratch_bytes)) {}

  void walk(std::int64_t begin, std::int64_t end) {
    std::int64_t rest = begin;
    for (std::size_t i = tiling_.loops.size(); i-- > 0; rest /= tiling_.loops[i].trips())
      position_[i] = rest % tiling_.loops[i].trips() * tiling_.loops[i].step;
    LoopSet moved = ~LoopSet{0};
    for (std::int64_t tile = begin; tile < end; ++tile, moved = advance()) run_tile(moved);
  }

 private:
  static constexpr std::int64_t kPointerSize = sizeof(std::byte*);

  /// Gives the loops that moved.
  LoopSet advance() {
    LoopSet moved = 0;
    for (std::size_t i = tiling_.loops.size(); i-- > 0;) {
      const TiledLoop& loop = tiling_.loops[i];
      if (loop.extent > loop.step) moved |= LoopSet{1} << i;
      position_[i] += loop.step;
      if (position_[i] < loop.extent) break;
      position_[i] = 0;
    }
    return moved;
  }

  int length_along(int index) const {
    const TiledLoop& loop = tiling_.loops[index];
    return static_cast<int>(std::min(loop.step, loop.extent - position_[index]));
  }

  Tile tile_of(const TileAccess& access) const {
    std::int64_t offset = 0;
    for (std::size_t i = 0; i < access.strides.size(); ++i) offset += position_[i] * access.strides[i];
    return {*access.base + access.byte_offset + offset * access.element_size,
            access.strides[tiling_.row_loop], access.strides[tiling_.column_loop]};
  }

  static bool is_dense_tile(const Tile& tile, TileSize size) {
    return (size.columns == 1 || tile.column_stride == 1) &&
           (size.rows == 1 || tile.row_stride == size.columns);
  }

  TileSize size_of_register(const Instruction& instruction) const {
    return {instruction.has_rows ? size_.rows : 1, instruction.has_columns ? size_.columns : 1};
  }

  Tile register_tile(int index) const {
    const Instruction& instruction = program_.instructions[index];
    return {registers_[index], instruction.has_rows ? size_of_register(instruction).columns : 0,
            instruction.has_columns ? 1 : 0};
  }

  void run_tile(LoopSet moved) {
    size_ = {length_along(tiling_.row_loop), length_along(tiling_.column_loop)};
    const int last = static_cast<int>(program_.instructions.size()) - 1;
    for (int i = 0; i < last; ++i)
      if ((program_.instructions[i].depends & moved) != 0)
        fill_register(i, scratch_ + program_.instructions[i].home);
    finish_tile(last);
  }

  /// Writes the result straight to the output where it can.
  void finish_tile(int last) {
    const Instruction& result = program_.instructions[last];
    const Tile output = tile_of(program_.accesses.back());
    if (program_.fold != nullptr) {
      fill_register(last, scratch_ + result.home);
      program_.fold(output, registers_[last], size_, program_.fold_parameters);
    } else if (result.kind == Instruction::Kind::Fetch) {
      fetch(result, output);
    } else if (result.kind == Instruction::Kind::Spread) {
      result.copy(output, register_tile(result.arguments[0]), size_);
    } else if (is_dense_tile(output, size_)) {
      fill_register(last, output.data);
    } else {
      fill_register(last, scratch_ + result.home);
      result.copy(output, {registers_[last], size_.columns, 1}, size_);
    }
  }

  void fill_register(int index, std::byte* home) {
    const Instruction& instruction = program_.instructions[index];
    const TileSize size = size_of_register(instruction);
    const int count = size.rows * size.columns;
    registers_[index] = home;
    switch (instruction.kind) {
      case Instruction::Kind::Constant: std::memcpy(home, &instruction.bits, instruction.element_size); break;
      case Instruction::Kind::Coordinate:
        for (int i = 0; i < count; ++i)
          reinterpret_cast<std::int32_t*>(home)[i] =
              static_cast<std::int32_t>(position_[instruction.index] + i);
        break;
      case Instruction::Kind::Fetch: registers_[index] = fetch_or_point(instruction, home); break;
      case Instruction::Kind::Spread: spread(instruction, home); break;
      case Instruction::Kind::Apply:
        instruction.function(
            {home, {argument(instruction, 0), argument(instruction, 1), argument(instruction, 2)}, count},
            instruction.parameters);
        break;
      case Instruction::Kind::Check:
        if (std::memchr(argument(instruction, 0), 0, count) != nullptr)
          run_check_failed(static_cast<RunCheck>(instruction.index), program_.layer);
        break;
    }
  }

  std::byte* argument(const Instruction& instruction, int which) const {
    return instruction.arguments[which] < 0 ? nullptr : registers_[instruction.arguments[which]];
  }

  /// It fills the largest tile, so that it need not run again when only the tile's size has changed.
  void spread(const Instruction& instruction, std::byte* home) const {
    const Instruction& source = program_.instructions[instruction.arguments[0]];
    TileSize size = size_of_register(instruction);
    if (instruction.has_rows && !source.has_rows) size.rows = static_cast<int>(tiling_.rows().step);
    if (!source.has_rows && !source.has_columns)
      size = {1, size.rows * static_cast<int>(instruction.has_columns ? tiling_.columns().step : 1)};
    instruction.copy({home, size.columns, 1}, register_tile(instruction.arguments[0]), size);
  }

  /// A dense tile serves as the register where it lies.
  std::byte* fetch_or_point(const Instruction& instruction, std::byte* home) const {
    const TileSize size = size_of_register(instruction);
    if (instruction.gather == nullptr)
      if (const Tile source = tile_of(program_.accesses[instruction.index]); is_dense_tile(source, size))
        return source.data;
    fetch(instruction, {home, size.columns, 1});
    return home;
  }

  void fetch(const Instruction& instruction, const Tile& target) const {
    const TileAccess& access = program_.accesses[instruction.index];
    const TileSize size = size_of_register(instruction);
    if (instruction.gather == nullptr) return instruction.copy(target, tile_of(access), size);
    TileOffsets offsets{.rows = reinterpret_cast<const std::int64_t*>(argument(instruction, 0)),
                        .columns = reinterpret_cast<const std::int64_t*>(argument(instruction, 1)),
                        .outside = access.outside};
    if (offsets.rows != nullptr)
      offsets.row_step = static_cast<int>(register_tile(instruction.arguments[0]).row_stride);
    if (offsets.columns != nullptr)
      offsets.columns_step = static_cast<int>(register_tile(instruction.arguments[1]).row_stride);
    instruction.gather(target, tile_of(access), offsets, size);
  }

  const TileProgram& program_;
  const Tiling& tiling_;
  std::byte* scratch_;
  /// Where each instruction's values are now.
  std::byte** registers_;
  std::array<std::int64_t, kMostLoops> position_{};
  TileSize size_;
};

}  // namespace

void TileProgram::run() const {
  std::int64_t shared_out = 1, reduced = 1;
  for (const TiledLoop& loop : tiling.loops) (loop.is_reduced ? reduced : shared_out) *= loop.trips();
  const std::int64_t cost = reduced * tiling.rows().step * tiling.columns().step * std::ssize(instructions);
  parallel_for(shared_out, cost, [this, reduced](std::int64_t begin, std::int64_t end) {
    TileWalker(*this).walk(begin * reduced, end * reduced);
  });
}

}  // namespace pumice::cpu
