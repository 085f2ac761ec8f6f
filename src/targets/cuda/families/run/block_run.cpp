// The weights and arguments of kernels/sm80/block_run.cuh.
#include "targets/cuda/families/run/block_run.h"

#include <fmt/core.h>

#include <cmath>

#include "base/element_types.h"
#include "ir/expr_builder.h"

namespace pumice::cuda {
namespace {

/// Which channel lies at each place of each octet.
struct ChannelOrder {
  int octets = 0, lanes = 2;

  static ChannelOrder plain(std::int64_t channels) { return {octets_of(channels)}; }
  static ChannelOrder held(std::int64_t channels) { return {held_octets(channels), held_lanes(channels)}; }
  int operator()(int octet, int place) const { return interleaved_channel(octet, place, lanes); }
};

BlockLayer scaled(BlockLayer layer, float factor) {
  std::vector<float> weights = to_floats(layer.weights);
  for (std::vector<float>* values : {&weights, &layer.bias})
    for (float& value : *values) value *= factor;
  layer.weights = float_tensor(layer.weights.shape(), weights).cast(DataType::Float16);
  return layer;
}

/// The table of parts, and then each of them.
class RunPacker {
 public:
  RunPacker(const RunProblem& problem, const RunTiling& tiling) : run_(problem.shape) {
    for (int i = 0; i < tiling.table / 4; ++i) packer_.add_word(0);
    for (std::size_t i = 0; i < problem.blocks.size(); ++i) {
      RunBlock block = problem.blocks[i];
      const float factor = 0.5F / static_cast<float>(problem.shrinks(i) ? problem.headroom : 1);
      block.last = scaled(block.last, factor);
      block.shortcut = scaled(block.shortcut, factor);
      add_block(run_.blocks[i], block);
    }
  }
  Bytes bytes() const { return packer_.bytes(); }

 private:
  void add_block(const BlockShape& shape, const RunBlock& block) {
    const ChannelOrder inputs = ChannelOrder::held(shape.inputs), first = ChannelOrder::plain(shape.first),
                       middle = ChannelOrder::plain(shape.middle),
                       outputs = ChannelOrder::held(shape.outputs);
    Ints places = block.prologue.places;
    places.resize(std::size_t{8} * inputs.octets, -1);
    auto selected = [&](int octet, int place) {
      return octet < inputs.octets ? places[inputs(octet, place)] : -1;
    };
    if (shape.is_basic) {
      add_part(inputs, inputs, [&] { add_prologue(block.prologue, inputs.octets, selected); });
      add_part(first, inputs, [&] { add_3x3(block.first, first, inputs.octets, selected); });
      return add_part(outputs, first, [&] { add_3x3(block.last, outputs, first.octets, first); });
    }
    add_part(first, inputs, [&] {
      add_prologue(block.prologue, inputs.octets, selected);
      add_first(block.first, first, inputs.octets, selected);
    });
    if (shape.has_shortcut)
      add_part(outputs, inputs, [&] { add_into_stream(block.shortcut, outputs, inputs); });
    add_part(middle, first, [&] { add_3x3(block.middle, middle, first.octets, first); });
    add_part(outputs, middle, [&] { add_into_stream(block.last, outputs, middle); });
  }

  void add_part(ChannelOrder outputs, ChannelOrder inputs, const auto& add) {
    const std::size_t start = packer_.vectors();
    add();
    for (const std::size_t word :
         {start, packer_.vectors() - start, std::size_t(outputs.octets), std::size_t(inputs.octets)})
      packer_.set_word(table_words_++, static_cast<std::uint32_t>(word));
  }

  void add_biases(const BlockLayer& layer, ChannelOrder channel) {
    for (int i = 0; i < 16 * channel.octets; ++i)
      packer_.add_float(layer.bias_of(channel(i / 16, i % 16 / 4 * 2 + i % 2)));
  }

  void add_pair_constants(const BlockPrologue& prologue, std::int64_t low, std::int64_t high) {
    auto at = [](const std::vector<float>& values, std::int64_t place) {
      return place < 0 ? 0 : values[place];
    };
    if (run_.has_half_prologue) {
      for (const auto& [index, values] : prologue.operands)
        packer_.add_word(float_to_half(at(values, low)) | std::uint32_t{float_to_half(at(values, high))}
                                                              << 16);
      return;
    }
    for (const std::int64_t place : {low, high}) {
      for (const auto& [index, values] : prologue.operands) packer_.add_float(at(values, place));
      for (auto i = std::ssize(prologue.operands); i < run_.pair_words / 2; ++i) packer_.add_float(0);
    }
  }

  /// input(octet, place) is the layer's channel there, or -1.
  void add_prologue(const BlockPrologue& prologue, int depth, const auto& input) {
    auto for_each_pair = [&](const auto& visit) {
      for (int i = 0; i < 4 * depth; ++i) {
        const int octet = i / 8 * 2 + i % 2, place = i % 8 / 2 * 2;
        visit(input(octet, place), input(octet, place + 1));
      }
    };
    for_each_pair([&](auto low, auto high) { add_pair_constants(prologue, low, high); });
    for_each_pair([&](auto low, auto high) {
      packer_.add_word((low < 0 ? 0 : 0xffffU) | (high < 0 ? 0 : 0xffff0000U));
    });
  }

  void add_first(const BlockLayer& layer, ChannelOrder output, int depth, const auto& input) {
    add_biases(layer, output);
    for (int first = 0; first < depth; first += 2)
      for (int octet = 0; octet < output.octets; ++octet)
        packer_.add_fragment([&](int column, int half, int k) {
          return layer.weight(output(octet, column), input(first + half, k));
        });
  }

  void add_3x3(const BlockLayer& layer, ChannelOrder output, int depth, const auto& input) {
    add_biases(layer, output);
    for (int first = 0; first < 3 * depth; first += 2)
      for (int i = 0; i < 3 * output.octets; ++i)
        packer_.add_fragment([&](int column, int half, int k) {
          return layer.weight(output(i % output.octets, column), input((first + half) / 3, k),
                              i / output.octets * 3 + (first + half) % 3);
        });
  }

  void add_into_stream(const BlockLayer& layer, ChannelOrder output, ChannelOrder input) {
    add_biases(layer, output);
    for (int octet = 0; octet < output.octets; ++octet)
      for (int first = 0; first < input.octets; first += 2)
        packer_.add_fragment([&](int column, int half, int k) {
          return layer.weight(output(octet, column), input(first + half, k));
        });
  }

  const RunShape& run_;
  BlockPacker packer_;
  std::size_t table_words_ = 0;
};

void write_run_geometry(KernelWriter& writer, const RunProblem& problem, const RunTiling& tiling) {
  const BlockShape& front = problem.shape.front();
  auto in_vectors = [](const Dim& bytes) { return floor_div(bytes, Dim(kVectorBytes)); };
  writer.constant("kThreads", std::int64_t{32} * tiling.warps);
  writer.constant("kRows", tiling.rows);
  writer.constant("kBands", tiling.bands);
  writer.constant("kWidth", tiling.width);
  const bool is_whole = front.out_height == Dim(std::int64_t{tiling.bands} * tiling.rows) &&
                        front.out_width == Dim(tiling.width) && tiling.bands * tiling.width % 16 == 0;
  writer.constant("kIsWhole", is_whole ? 1 : 0);
  writer.constant("kStride", front.stride);
  writer.pointer("input", "const Words<4>", problem.input.place);
  writer.integer("image_pitch", in_vectors(problem.input.image_pitch));
  writer.integer("row_pitch", in_vectors(problem.input.row_pitch));
  writer.integer("pixel_pitch", in_vectors(problem.input.pixel_pitch));
  writer.integer("input_height", front.height);
  writer.integer("input_width", front.width);
  writer.integer("height", front.out_height);
  writer.integer("width", front.out_width);

  int offset = 0;
  writer.constant("kMiddleSlot", offset += tiling.slots[0]);
  writer.constant("kLastSlot", offset += tiling.slots[1]);
  writer.constant("kHalo", offset += tiling.slots[2]);
  writer.constant("kTable", offset + tiling.halo);
  writer.constant("kPlanes", tiling.planes);
  writer.integer("parts", tiling.table / 16);
}

void write_run_widths(KernelWriter& writer, const RunShape& run, const RunTiling& tiling) {
  writer.integer("blocks", std::ssize(run.blocks));
  writer.constant("kInputChannels", run.front().inputs);
  writer.constant("kInputOctets", held_octets(run.front().inputs));
  writer.constant("kOctets", held_octets(run.front().outputs));
  writer.constant("kIsBasic", run.front().is_basic ? 1 : 0);
  writer.constant("kHasHead", run.has_head() ? 1 : 0);
  writer.constant("kHeadFragments", tiling.head_fragments);
  writer.constant("kHeadFirstOctets", octets_of(run.front().first));
  writer.constant("kHeadMiddleOctets", octets_of(run.front().middle));
  int firsts = 0, middles = 0;
  for (const BlockShape& block : run.body())
    firsts |= 1 << octets_of(block.first), middles |= block.is_basic ? 0 : 1 << octets_of(block.middle);
  writer.constant("kFirstWidths", firsts);
  writer.constant("kMiddleWidths", middles);
}

void write_run_functions(KernelWriter& writer, const RunProblem& problem) {
  const RunBlock& block = problem.blocks.front();
  const BlockPrologue& prologue = block.prologue;
  // A weight of zero would not silence an infinity in a channel that is not selected.
  const bool masks = std::any_of(problem.blocks.begin(), problem.blocks.end(), [](const RunBlock& each) {
    return each.prologue.selected() < std::size_t{8} * held_octets(std::ssize(each.prologue.places));
  });
  writer.constant("kMasks", masks ? 1 : 0);
  writer.constant("kPairWords", problem.shape.pair_words);
  writer.constant("kPrologueWords", problem.shape.pair_words / 2);
  writer.member(
      fmt::format("DEVICE u32 prologue(u32 pair, const u32* constants) const {{\n{}  }}",
                  problem.shape.has_half_prologue
                      ? fmt::format("    return multiply_add_halves<{}>(pair, constants[0], constants[1]);\n",
                                    prologue.expr.result().op == ScalarOp::Relu)
                      : work_on_pair_code(writer, prologue.expr, prologue.operands)));
  write_block_activation(writer, "activate_first", block.first.activation);
  if (!problem.shape.front().is_basic)
    write_block_activation(writer, "activate_middle", block.middle.activation);
  writer.constant("kHeadroom", problem.headroom);
  writer.constant("kShrinksAll", problem.shrinks_all() ? 1 : 0);
  writer.constant("kShrinksLast", problem.shrinks_last() ? 1 : 0);
  std::string code =
      problem.activation.empty() ? "    return pair;\n" : "    return maximum_of_halves(pair, 0);\n";
  if (problem.shrinks_all()) {
    ExprBuilder e;
    const Scalar sum = e.accumulator() * static_cast<double>(problem.headroom);
    const auto at_full_size = [&](const Term& term, std::span<const Scalar>) {
      return term.op == ScalarOp::Accumulator ? std::optional(sum) : std::nullopt;
    };
    code = work_on_pair_code(writer, e.finish(e.splice(problem.activation, at_full_size)), {});
  }
  writer.member(fmt::format("DEVICE u32 activate_sum(u32 pair) const {{\n{}  }}", code));
}

}  // namespace

double greatest_gain(const RunBlock& block, const BlockShape& shape) {
  std::vector<double> gains(shape.outputs, shape.has_shortcut ? 0 : 1);
  for (const BlockLayer* layer : {&block.last, &block.shortcut}) {
    const std::vector<float> weights = to_floats(layer->weights);
    for (std::size_t i = 0; i < weights.size(); ++i)
      gains[i / (weights.size() / gains.size())] += std::abs(weights[i]);
    for (std::int64_t output = 0; output < shape.outputs; ++output)
      gains[output] += std::abs(layer->bias_of(output)) / element_type(DataType::Float16).highest;
  }
  return *std::ranges::max_element(gains);
}

KernelCall write_block_run(const std::shared_ptr<const RunProblem>& problem, const RunTiling& tiling,
                           Storage& storage) {
  const BlockShape& front = problem->shape.front();
  KernelWriter writer(storage, "sm80/block_run.cuh", KernelWriter::Sizes::CompiledIn);
  write_run_geometry(writer, *problem, tiling);
  write_run_widths(writer, problem->shape, tiling);
  write_run_functions(writer, *problem);
  writer.pointer("weights", "const Words<4>",
                 storage.add_constant([=] { return RunPacker(*problem, tiling).bytes(); }));
  const Epilogue& epilogue = problem->epilogue;
  writer.constant("kHasEpilogue", epilogue.expr.empty() && !problem->shrinks_last() ? 0 : 1);
  write_epilogue(writer, epilogue, held_lanes(front.outputs), std::int64_t{8} * held_octets(front.outputs));
  write_direct_access(writer, epilogue, held_lanes(front.outputs));
  return writer.finish("  sm80::run_blocks(p);",
                       {front.count, 32 * tiling.warps, tiling.shared_bytes(), tiling.resident});
}

}  // namespace pumice::cuda
