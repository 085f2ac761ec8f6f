#include "targets/nvdla/compiler/sdp_program.h"

namespace pumice::nvdla {
namespace {

/// Pairs, with the ALU's operand first, where there are both. SDP reads whole atoms, so zeros fill the last.
Cube channel_operands(Assembler& assembler, const StageOperands& operands, Interval channels,
                      Field atom_channels) {
  std::vector<std::int16_t> values;
  for (Field i = 0; i < round_up(channels.count, atom_channels); ++i)
    for (const auto* list : {&operands.alu, &operands.multiplier})
      if (!list->empty())
        values.push_back(i < channels.count ? (*list)[channels.first + i] : std::int16_t{0});
  const std::span<const std::byte> bytes = std::as_bytes(std::span(values));
  const Field atom = std::ssize(bytes) / ceil_div(channels.count, atom_channels);
  return {.address = assembler.constant(bytes),
          .size = std::ssize(bytes),
          .width = 1,
          .height = 1,
          .channels = channels.count,
          .line_stride = atom,
          .surface_stride = atom};
}

}  // namespace

void add_sdp(Assembler& assembler, SdpProgram program, const Cube& source, const View& destination,
             const Tile& tile) {
  for (std::size_t index = 0; index < program.operands.size(); ++index) {
    SdpStage& stage = program.stage(index);
    const StageOperands& operands = program.operands[index];
    if (operands.tensor) {
      const View part = operands.tensor->channels(tile.channels);
      stage.data = (stage.mode == OperandMode::PerPoint ? part.crop(tile.rows, tile.columns) : part).cube();
    } else if (stage.reads_memory()) {
      stage.data = channel_operands(assembler, operands, tile.channels, destination.atom_channels);
    }
  }
  program.sdp.src = source;
  program.sdp.dst = destination.cube();
  assembler.add(program.sdp);
}

void add_sdp_pass(Assembler& assembler, const SdpProgram& program, const View& source,
                  const View& destination) {
  const Extent& extent = destination.extent;
  const bool by_atoms = source.is_scattered_pixel() || destination.is_scattered_pixel();
  for (const Interval channels : pieces_of(extent.channels, by_atoms ? source.atom_channels : kLongestSide))
    add_sdp(assembler, program, source.channels(channels).cube(), destination.channels(channels),
            {channels, {0, extent.height}, {0, extent.width}});
}

}  // namespace pumice::nvdla
