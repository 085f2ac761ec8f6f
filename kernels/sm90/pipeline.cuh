// The main loop of a Hopper convolution: one thread feeds a ring of stages through TMA, and warpgroups
// multiply them with wgmma.
//
// Only operand A can be sparse, so A is the weights and B the pixels, and the sums are [channel, pixel].
// Lane 4g + t of warp w holds d[block][4j + 2h + i] = (row 16w + 8h + g, pixel 8j + 2t + i).
//
// A stage is [weights of each stacked tap][pixels], and a tap's weights are [values][metadata]. Where taps
// are stacked, a stage serves a whole filter column: the pixels are loaded once, with the image rows below
// them, and each tap reads them one row lower. Tiles then stay inside an image, which is a "run" of pixels.
//
// Where images are wide, a tile is instead a strip 8 pixels across, which needs few rows below it. With the
// columns beside it too, one stage serves the whole filter. Weights that a block uses for all its tiles may
// be resident: they lie before the ring, whose stages then hold only pixels. Two blocks with the same
// pixels may be paired: each fetches half of them, for both.
//
// Where the input is scaled, its factors follow the pixels in each stage, and the consumers scale the pixels
// in place before they multiply them.
#pragma once

#include "generic/input_scaling.cuh"
#include "sm90/pixel_walk.cuh"
#include "sm90/row_norm.cuh"

namespace sm90 {

constexpr int kMaxRing = 12;

template <class... Sets>
DEVICE void start_block(Sets&... barriers) {
  let_next_kernel_start();
  if (threadIdx.x < kMaxRing) {
    (barriers.init(threadIdx.x), ...);
    fence_for_async_reads();
  }
  __syncthreads();
}

template <class P>
struct Pipeline {
  using Sums = u32[P::kBlocks][P::kTilePixels / 2];
  struct Barriers {
    Barrier loaded[kMaxRing], consumed[kMaxRing];
    Barrier turn[2];  // Whose main loop runs, in ping-pong.
    Barrier resident;

    // Consumers arrive once for each warp.
    DEVICE void init(int i) {
      loaded[i].init(1), consumed[i].init((P::kPingPong ? 4 : 4 * P::kConsumers) << P::kPaired);
      if (i < 2) turn[i].init(4);
      if (P::kResidentBytes > 0 && i == 0) resident.init(1);
    }
  };

  const P& p;
  Barriers& bar;
  u32 memory;
  // This block's tiles are blockIdx.x, then every gridDim.x-th, below this.
  const int end = end_of_tiles();
  // Of a consumer's present tile.
  RowNorm<P> norm;

  DEVICE int end_of_tiles() const {
    if constexpr (!P::kChained)
      return p.tiles;
    else
      return blockIdx.x + (p.columns - blockIdx.x + gridDim.x - 1) / p.blocks * p.channel_tiles * gridDim.x;
  }

  DEVICE u32 stage_address(int i) const { return memory + P::kResidentBytes + i * p.stage_bytes; }
  DEVICE u32 end_address() const { return stage_address(p.stages); }

  DEVICE int steps_of(const Tile& tile) const { return TileSteps<P>(p, tile).count; }

  // In ping-pong the two consumers take alternate tiles; otherwise they share each tile's channels.
  DEVICE static int first_tile(int consumer) {
    return blockIdx.x / P::kSplits + (P::kPingPong ? consumer * gridDim.x : 0);
  }
  DEVICE static int tile_step() { return (P::kPingPong ? 2 : 1) * gridDim.x; }
  DEVICE static int first_block(int consumer) { return P::kPingPong ? 0 : consumer * P::kBlocks; }
  DEVICE static int first_channel(const Tile& tile, int consumer) {
    return tile.channel_tile * P::kTileChannels + 64 * first_block(consumer);
  }

  // Channels vary fastest, so that blocks that run together share their pixels in L2.
  DEVICE Tile tile_at(u32 index) const {
    if constexpr (P::kChained) {  // There each block needs all the channels of its pixels.
      const u32 turn = index / p.blocks, column = turn / p.channel_tiles * gridDim.x + blockIdx.x;
      return {int(turn % p.channel_tiles),
              int(p.backwards ? p.columns - 1 - column : column) * P::kTilePixels, 0};
    }
    if (p.backwards) index = p.tiles - 1 - index;
    const u32 column = index / p.channel_tiles, run = P::kTilesStayInImages ? column / p.run_tiles : 0;
    const u32 place = column - run * p.run_tiles;
    if constexpr (P::kStrips)
      return {int(index % p.channel_tiles), int(place % p.strips) * 8, int(run),
              int(place / p.strips) * (P::kTilePixels / 8)};
    else
      return {int(index % p.channel_tiles), int(place) * P::kTilePixels, int(run)};
  }

  DEVICE const char* weights_of(const Tile& tile, int step) const {
    return p.weights + (u64(tile.channel_tile) * p.steps + step) * P::kWeightBytes;
  }

  DEVICE void load_weights(int stage, const char* from) {
    constexpr int kBytes = P::kResidentBytes > 0 ? 0 : P::kWeightBytes;
    bar.loaded[stage].arrive_expecting(p.pixel_bytes + kBytes);  // Zero fill counts too.
    if constexpr (kBytes > 0) load_bytes(stage_address(stage), from, kBytes, bar.loaded[stage]);
  }

  DEVICE void load_factors(int stage, const Tile& tile, int step) {
    const u32 to = stage_address(stage) + P::kFactorsOffset;
    const int channel = step * (P::kRowBytes / 2),
              image = P::kFactorsVary ? u32(tile.pixel) / p.image_pixels : 0;
    load_box(to, p.factor, channel, image, 0, bar.loaded[stage]);
    if constexpr (P::kHasInputOffset) load_box(to + 1024, p.offset, channel, 0, 0, bar.loaded[stage]);
  }

  // A thread keeps to 8 channels, so it reads their factors again only in another image.
  DEVICE void scale_pixels(int stage, const Tile& tile, int consumer) const {
    constexpr int kThreads = P::kPingPong ? 128 : 128 * P::kConsumers, kChunks = P::kRowBytes / 16;
    constexpr int kRowsAtOnce = kThreads / kChunks,
                  kPasses = (P::kTilePixels + kRowsAtOnce - 1) / kRowsAtOnce, kBatch = 4;
    char* start = shared_memory() + P::kResidentBytes + stage * p.stage_bytes;
    const u32 column = threadIdx.x % kChunks * 16, first_row = threadIdx.x % kThreads / kChunks;
    const auto chunk_at = [&](u32 offset, u32 row) -> Words<4>& {
      return *reinterpret_cast<Words<4>*>(start + offset +
                                          swizzle(row * P::kRowBytes + column, P::kRowBytes));
    };
    const auto exists = [&](int pass) {
      return pass < kPasses &&
             ((pass + 1) * kRowsAtOnce <= P::kTilePixels || first_row + pass * kRowsAtOnce < P::kTilePixels);
    };
    Words<4> factors = chunk_at(P::kFactorsOffset, 0), offsets{};
    if constexpr (P::kHasInputOffset) offsets = chunk_at(P::kFactorsOffset + 1024, 0);
    u32 image = 0;
#pragma unroll
    for (int first = 0; first < kPasses; first += kBatch) {
      Words<4> chunks[kBatch] = {};
#pragma unroll
      for (int i = 0; i < kBatch; ++i)
        if (exists(first + i)) chunks[i] = chunk_at(P::kPixelOffset, first_row + (first + i) * kRowsAtOnce);
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (!exists(first + i)) continue;
        const u32 row = first_row + (first + i) * kRowsAtOnce;
        if constexpr (P::kFactorsVary) {
          const u32 own = (u32(tile.pixel) % p.image_pixels + row) / p.image_pixels;
          if (own != image) factors = chunk_at(P::kFactorsOffset, own);
          image = own;
        }
        chunk_at(P::kPixelOffset, row) = scaled_input<P>(chunks[i], factors, offsets);
      }
    }
    fence_for_async_reads();
    sync_threads(1 + (P::kPingPong ? consumer : 0), kThreads);
  }

  // One thread. It runs ahead across tiles, as far as the ring allows.
  DEVICE void produce() {
    prefetch(p.input);
    if constexpr (P::kHasShortcut) prefetch(p.shortcut);
    // Weights do not depend on the kernel before, so the first ones are fetched while it ends.
    Tile tile = tile_at(first_tile(0));
    int early = minimum<int>(p.stages, steps_of(tile));
    PixelWalk<P> ahead(p, tile, {p, tile});
    for (int i = 0; i < early; ++i, ahead.next()) load_weights(i, weights_of(tile, ahead.step));
    if constexpr (P::kResidentBytes > 0) {
      bar.resident.arrive_expecting(p.steps * P::kWeightBytes);
      load_bytes(memory, weights_of(tile, 0), p.steps * P::kWeightBytes, bar.resident);
    } else if ((tile.pixel | tile.run | tile.row) == 0 && early < steps_of(tile)) {
      prefetch_to_l2(weights_of(tile, ahead.step),
                     minimum((steps_of(tile) - early) * P::kWeightBytes, 1 << 18));
    }

    Ring stage{p.stages};
    for (int index = first_tile(0); index < end; index += gridDim.x, tile = tile_at(index), early = 0) {
      const TileSteps<P> steps(p, tile);
      PixelWalk<P> walk(p, tile, steps);
      const char* weights = weights_of(tile, 0);
      if (early > 0) wait_for_previous_kernel();
#pragma unroll 1
      for (int step = 0; step < steps.count; ++step, walk.next(), stage.next()) {
        if (step >= early) {
          bar.consumed[stage.index].wait(stage.lap ^ 1);
          load_weights(stage.index, weights + u64(walk.step) * P::kWeightBytes);
        }
        walk.load(stage_address(stage.index) + P::kPixelOffset, bar.loaded[stage.index]);
        if constexpr (P::kScalesInput) load_factors(stage.index, tile, walk.step);
      }
    }
    // The other block's consumers must find these barriers still here.
    if constexpr (P::kPaired)
      for (int i = 0; i < p.stages; ++i, stage.next()) bar.consumed[stage.index].wait(stage.lap ^ 1);
  }

  DEVICE void multiply_stage(Sums& d, u32 weights_at, u32 pixels_at, int block, bool accumulate) {
    constexpr int kWeightRowBytes = P::kSparse ? P::kRowBytes / 2 : P::kRowBytes;
    constexpr int kProducts = kWeightRowBytes / 32;  // Each wgmma reads 32 bytes of each stored weight row.
    constexpr int kTapBytes = P::kWeightBytes / P::kStackedTaps;
    u32 metadata[P::kStackedTaps][P::kBlocks][2] = {};
#pragma unroll
    for (int tap = 0; tap < P::kStackedTaps; ++tap)
#pragma unroll
      for (int b = 0; b < P::kBlocks; ++b)
#pragma unroll
        for (int i = 0; i < P::kMetadataWords; ++i)  // FP16 needs one word for two wgmmas, INT8 one for each.
          metadata[tap][b][i] =
              load_word(weights_at + tap * kTapBytes + P::kTileChannels * kWeightRowBytes +
                        ((block + b) * P::kMetadataWords + i) * 512 + threadIdx.x % 128 * 4);
    const u64 weights = descriptor(weights_at + block * 64 * kWeightRowBytes, kWeightRowBytes);
    const u64 pixels = descriptor(pixels_at, P::kRowBytes, P::kGroupRows);
    auto shift_of = [&](int tap) -> u32 {
      return tap / P::kStackedColumns * p.stacked_tap_bytes +
             tap % P::kStackedColumns * P::kStackedColumnBytes;
    };
    wgmma_fence();
#pragma unroll
    for (int tap = 0; tap < P::kStackedTaps; ++tap)
#pragma unroll
      for (int i = 0; i < kProducts; ++i)
#pragma unroll
        for (int b = 0; b < P::kBlocks; ++b)
          P::wgmma(d[b], weights + (tap * kTapBytes + b * 64 * kWeightRowBytes + 32 * i) / 16,
                   pixels + (shift_of(tap) + P::kRowBytes / kProducts * i) / 16,
                   metadata[tap][b][P::kMetadataWords == 2 ? i : 0], i, accumulate || tap > 0 || i > 0);
    wgmma_commit();
  }

  DEVICE void release(int stage) {
    if constexpr (P::kPaired) {
      if (threadIdx.x % 32 < 2) bar.consumed[stage].arrive_in(threadIdx.x % 32);
    } else if (threadIdx.x % 32 == 0) {
      bar.consumed[stage].arrive();
    }
  }

  // `is_last` says that they are the last steps of the tile.
  DEVICE void multiply_steps(Sums& d, Ring& stage, const Tile& tile, int consumer, int first, int count,
                             bool is_last) {
    // wgmma.sp reads its metadata register while it runs, and ptxas does not protect it: loading the next
    // stage's under a wgmma in flight gives wrong sums. Stacked stages are too few to hold two.
    constexpr bool kDrain = P::kSparse || P::kStackedTaps > 1;
    const bool leads_warp = threadIdx.x % 32 == 0;
    int previous = 0;
#pragma unroll 1
    for (int step = 0; step < count; ++step, previous = stage.index, stage.next()) {
      bar.loaded[stage.index].wait(stage.lap);
      if constexpr (P::kScalesInput) scale_pixels(stage.index, tile, consumer);
      const u32 at = stage_address(stage.index);
      multiply_stage(d, P::kResidentBytes > 0 ? memory + (first + step) * P::kWeightBytes : at,
                     at + P::kPixelOffset, first_block(consumer), step > 0);
      if (P::kPingPong && leads_warp && is_last && step == count - 1) bar.turn[consumer ^ 1].arrive();
      wgmma_wait<kDrain ? 0 : 1>();
      if (kDrain || step > 0) release(kDrain ? stage.index : previous);
      if constexpr (P::kNormalises) norm.add(at + P::kPixelOffset);
    }
    wgmma_wait<0>();
    if (!kDrain) release(previous);
    pin(d);
  }

  DEVICE void multiply(Sums& d, Ring& stage, const Tile& tile, int consumer) {
    const int steps = steps_of(tile);
    if constexpr (P::kPromotedSteps == 0) {
      multiply_steps(d, stage, tile, consumer, 0, steps, true);
    } else {
      // wgmma keeps only 14 bits of its FP8 sums, so every few steps they are added to true FP32 ones.
      constexpr int kRegisters = P::kTilePixels / 2;
#pragma unroll
      for (int i = 0; i < P::kBlocks * kRegisters; ++i) d[i / kRegisters][i % kRegisters] = 0;
#pragma unroll 1
      for (int first = 0; first < steps; first += P::kPromotedSteps) {
        Sums part;
        define_sums(part);
        const int left = steps - first;
        multiply_steps(part, stage, tile, consumer, first, minimum(left, P::kPromotedSteps),
                       left <= P::kPromotedSteps);
#pragma unroll
        for (int i = 0; i < P::kBlocks * kRegisters; ++i)
          d[i / kRegisters][i % kRegisters] =
              add_sums<float>(d[i / kRegisters][i % kRegisters], part[i / kRegisters][i % kRegisters]);
      }
    }
  }

  // One warpgroup. In ping-pong its epilogue runs under the other consumer's main loop.
  DEVICE void consume(int consumer, auto& output) {
    Ring stage{p.stages};
    u32 turn = consumer ^ 1;
    if (P::kPingPong && consumer == 1) stage.skip(steps_of(tile_at(first_tile(0))));
    if constexpr (P::kResidentBytes > 0) bar.resident.wait(0);
    for (int index = first_tile(consumer); index < end; index += tile_step(), turn ^= 1) {
      const Tile tile = tile_at(index);
      auto prepared = output.prepare(tile, consumer);
      Sums d;
      define_sums(d);
      // Without turns, a consumer more than a lap ahead would mistake an old phase for its own.
      if (P::kPingPong) bar.turn[consumer].wait(turn);
      norm = {};
      multiply(d, stage, tile, consumer);
      if constexpr (P::kNormalises) norm.divide(p, d, consumer, turn ^ consumer);
      if (P::kPingPong) stage.skip(steps_of(tile_at(index + gridDim.x)));
      output.finish(d, prepared, tile, consumer);
    }
  }
};

}  // namespace sm90
