// The weights and the arguments of kernels/sm90/resident.cuh.
#include <fmt/core.h>

#include <cstring>

#include "targets/cuda/families/chain/resident.h"
#include "targets/cuda/families/wgmma/wgmma_tiling.h"

namespace pumice::cuda {
namespace {

void pack_resident_part(const ResidentPart& part, std::byte* to) {
  const int size = part.input.element_bytes(), piece_columns = 4 * part.lanes;
  std::vector<std::byte> tap(std::size_t{32} * part.tap_steps());
  for (int column = 0; column < part.columns; ++column) {
    const int in_piece = column % piece_columns;
    const int output = column - in_piece + in_piece % 8 / 2 * part.lanes + in_piece / 8 * 2 + in_piece % 2;
    for (int step = 0; step < part.steps(); ++step) {
      const int in_tap = step % part.tap_steps();
      if (in_tap == 0)
        part.filter->read(output, step / part.tap_steps(), part.input.channels, 0, std::ssize(tap) / size,
                          tap.data());
      for (int word = 0; word < 8; ++word) {
        // In registers, lane t has the t-th vector of a piece, whose words are its share of the two steps.
        const int from =
            part.has_halo ? 8 * in_tap + word : in_tap / 2 * 16 + word % 4 * 4 + in_tap % 2 * 2 + word / 4;
        const int at = (step / 2 * part.columns + column) * kPieceBytes + step % 2 * 32 + 4 * word;
        std::memcpy(to + swizzled_offset(at, kPieceBytes), tap.data() + std::ptrdiff_t{4} * from, 4);
      }
    }
  }
}

Bytes pack_resident_weights(const ResidentLayout& layout) {
  Bytes packed(layout.weight_bytes);
  for (const ResidentPart* part : {&layout.first, &layout.side, &layout.main, &layout.next})
    if (*part) pack_resident_part(*part, packed.data() + part->weights_at);
  return packed;
}

void write_resident_input(KernelWriter& writer, const ResidentPart& part) {
  auto in_vectors = [](const Dim& bytes) { return floor_div(bytes, Dim(kVectorBytes)); };
  writer.pointer("input", "const Words<4>", part.input.place);
  writer.constant("kInputVectors", part.input_bytes() / kVectorBytes);
  writer.constant("kReadsMatrix", part.y.stride == 1 && part.x.stride == 1 && part.input.is_matrix() ? 1 : 0);
  writer.integer("image_pitch", in_vectors(part.input.image_pitch));
  writer.integer("row_pitch", in_vectors(part.input.row_pitch) * part.y.stride);
  writer.integer("pixel_pitch", in_vectors(part.input.pixel_pitch) * part.x.stride);
}

void write_resident_part(KernelWriter& outer, const ResidentLayout& layout, const ResidentPart& part,
                         std::string_view type, std::string_view name, const Place& weights) {
  KernelWriter writer(outer.storage(), "", KernelWriter::Sizes::CompiledIn);
  // It is not read: a nested structure must start with a pointer.
  writer.pointer("weights", "const char", weights);
  writer.constant("kInputPieces", part ? (part.steps() + 1) / 2 : 1);
  writer.constant("kChunkColumns", part ? part.chunk_columns : 2);
  if (!part) return outer.nest(type, name, writer);

  writer.alias("Element", device_type(part.input.type.element));
  writer.constant("kColumns", part.columns);
  writer.constant("kWeightsAt", part.weights_at);
  writer.constant("kTableAt", part.table_at);
  if (part.has_halo) {
    write_wgmma_instruction(writer, part.columns, part.input.type.element, false);
  } else {
    write_wgmma_from_registers(writer, part.chunk_columns, part.input.type.element);
    if (!layout.is_fed(part)) write_resident_input(writer, part);
  }
  if (part.epilogue != nullptr) write_epilogue(writer, *part.epilogue, part.lanes, part.columns);
  if (&part == &layout.main && layout.run.side)
    write_store(writer, "output", part.epilogue->output, part.lanes);
  else if (&part == &layout.main || &part == &layout.next)
    write_direct_access(writer, *part.epilogue, part.lanes);
  outer.nest(type, name, writer);
}

void write_resident_halo(KernelWriter& writer, const ResidentLayout& layout) {
  const ResidentPart& first = layout.first;
  writer.tensor_map(
      "halo", first.input.place,
      images_map(first.input, layout.halo_row_bytes(), layout.halo_width(), layout.halo_height()));
  writer.constant("kHaloAt", layout.halo_at);
  writer.constant("kHaloPitch", layout.halo_pitch());
  writer.constant("kHaloBytes", layout.halo_bytes());
  writer.constant("kHaloWidth", layout.halo_width());
  writer.constant("kHaloRowBytes", layout.halo_row_bytes());
  writer.constant("kTapSteps", first.tap_steps());
  for (const auto& [name, axis] : {std::pair('Y', &first.y), std::pair('X', &first.x)}) {
    writer.constant(fmt::format("kTaps{}", name), axis->taps);
    writer.constant(fmt::format("kDilation{}", name), axis->dilation);
  }
  writer.integer("pad_y", first.y.pad_begin);
  writer.integer("pad_x", first.x.pad_begin);
  writer.divisor("tiles_down", layout.tiles_down());
  writer.divisor("tiles_across", layout.tiles_across());
}

/// The bytes of a pixel of its first operand, if those pixels touch. Otherwise 0.
std::int64_t dense_operand_pitch(const Epilogue& epilogue) {
  if (epilogue.operands.empty()) return 0;
  const MatrixView& operand = epilogue.operands.begin()->second;
  const bool is_dense = operand.is_aligned_matrix() && operand.strides[0] == Dim(epilogue.channels());
  return is_dense ? epilogue.channels() * operand.view.element_bytes() : 0;
}

}  // namespace

KernelCall write_resident(const ResidentLayout& layout, const Target& target, Storage& storage) {
  const ConvProblem& main = *layout.run.main;
  KernelWriter writer(storage, "sm90/resident.cuh", KernelWriter::Sizes::CompiledIn);
  if (layout.first) write_resident_halo(writer, layout);
  writer.constant("kWarpgroups", layout.warpgroups);
  writer.constant("kHasFirst", layout.first ? 1 : 0);
  writer.constant("kFirstFeedsMain", layout.is_fed(layout.main) ? 1 : 0);
  writer.constant("kFirstFeedsSide", layout.is_fed(layout.side) ? 1 : 0);
  writer.constant("kHasSide", layout.side ? 1 : 0);
  writer.constant("kSideHasSums", layout.run.side ? 1 : 0);
  writer.constant("kHasNext", layout.next ? 1 : 0);
  writer.constant("kOperandPitch", layout.run.side ? 0 : dense_operand_pitch(main.epilogue));
  writer.constant("kWeightBytes", layout.weight_bytes);
  writer.integer("tiles", layout.tiles());
  writer.integer("pixels", main.pixels());
  writer.divisor("out_height", main.out_height);
  writer.divisor("out_width", main.out_width);
  writer.direction();
  writer.allow_in_place(residual_in_place(main.epilogue));
  writer.constant("kKeptRows", layout.run.kept_strides[0]);
  writer.constant("kKeptColumns", layout.run.kept_strides[1]);
  const Place weights = storage.add_constant([layout] { return pack_resident_weights(layout); });
  writer.pointer("weights", "const char", weights);
  write_resident_part(writer, layout, layout.first, "First", "first", weights);
  write_resident_part(writer, layout, layout.side, "Side", "side", weights);
  write_resident_part(writer, layout, layout.main, "Main", "main", weights);
  write_resident_part(writer, layout, layout.next, "Next", "next", weights);
  return writer.finish("  sm90::run_resident(p);", {min(layout.tiles(), Dim(target.multiprocessors)),
                                                    128 * layout.warpgroups, layout.shared_bytes, 1});
}

}  // namespace pumice::cuda
