// Results leave straight from the registers: for any type, layout and operands, and with the least latency.
// The weights are so packed that a thread's rows are neighbouring channels.
//
// Where a cluster splits the reduction, the groups of 8 pixels are dealt out among its blocks. Each sends the
// others their sums, and adds up and finishes its own.
#pragma once

#include "sm90/pipeline.cuh"

namespace sm90 {

template <class P>
struct DirectOutput {
  using Element = typename P::Element;
  static constexpr int kGroups = P::kTilePixels / 8, kOwnGroups = (kGroups + P::kSplits - 1) / P::kSplits;
  static constexpr int kGroupBytes = P::kTileChannels / 64 * 128 * 16;

  struct Barriers {
    Barrier received;

    DEVICE void init(int i) {
      if (P::kSplits == 1 || i > 0) return;
      received.init(1);
      received.arrive_expecting((kGroups - TileSteps<P>::part() + P::kSplits - 1) / P::kSplits * P::kSplits *
                                kGroupBytes);
    }
  };
  struct Prepared {
    int channel;
    u32 first_pixel, end, group_pitch;
    // How many of this thread's two columns of a strip lie inside the image.
    int columns;
    ChannelConstants<P> constants;
    OutputBatch<P, P::kBatchPixels> batch;

    DEVICE u32 pixel_of(int i) const {
      return i % 2 < columns ? first_pixel + i / 2 * P::kSplits * group_pitch + i % 2 : end;
    }
  };

  const P& p;
  const Pipeline<P>& pipeline;
  Barriers& bar;

  DEVICE void assist(int) {}

  // The first operands arrive while the main loop runs.
  DEVICE Prepared prepare(const Tile& tile, int consumer) const {
    const int channel = Pipeline<P>::first_channel(tile, consumer) + threadIdx.x % 128 / 4 * P::kLanes;
    const u32 run_start = tile.run * p.run_pixels, pitch = P::kStrips ? u32(p.out_width) : 8;
    const u32 tile_start = P::kStrips ? tile.row * pitch : tile.pixel;
    const int column = (P::kStrips ? tile.pixel : 0) + threadIdx.x % 4 * 2;
    Prepared at{channel,
                run_start + tile_start + TileSteps<P>::part() * pitch + column,
                run_start + minimum<u32>(p.run_pixels, tile_start + kGroups * pitch),
                pitch,
                P::kStrips ? int(pitch) - column : 2,
                {p, channel}};
    wait_for_previous_kernel();
    at.batch.load(p, channel, at.end, [&](int i) { return at.pixel_of(i); });
    return at;
  }

  DEVICE u32 inbox(int sender, int own_group, int block) const {
    return pipeline.end_address() + (own_group * P::kSplits + sender) * kGroupBytes +
           (block * 128 + threadIdx.x % 128) * 16;
  }

  // Leaves this block's groups, summed in a fixed order, at the start of `d`.
  DEVICE void exchange(typename Pipeline<P>::Sums& d, int first_block) {
#pragma unroll
    for (int group = 0; group < kGroups; ++group)
#pragma unroll
      for (int b = 0; b < P::kBlocks; ++b)
        send_words(group % P::kSplits, inbox(TileSteps<P>::part(), group / P::kSplits, first_block + b),
                   &d[b][4 * group], bar.received);
    bar.received.wait_for_cluster(0);
#pragma unroll
    for (int group = 0; group < kOwnGroups; ++group)
#pragma unroll
      for (int b = 0; b < P::kBlocks; ++b)
#pragma unroll
        for (int sender = 0; sender < P::kSplits; ++sender) {
          u32 words[4];
          load_words(words, inbox(sender, group, first_block + b));
#pragma unroll
          for (int i = 0; i < 4; ++i)
            d[b][4 * group + i] = sender ? add_sums<Element>(d[b][4 * group + i], words[i]) : words[i];
        }
  }

  DEVICE void finish(typename Pipeline<P>::Sums& d, Prepared& at, const Tile&, int consumer) {
    if constexpr (P::kSplits > 1) exchange(d, Pipeline<P>::first_block(consumer));
#pragma unroll
    for (int first = 0; first < 2 * kOwnGroups; first += P::kBatchPixels) {
      auto pixel_of = [&](int i) { return at.pixel_of(first + i); };
      if (first > 0) at.batch.load(p, at.channel, at.end, pixel_of);
      at.batch.finish(p, at.constants, at.channel, at.end, pixel_of, [&](int i, int c) {
        return sum_as_float<Element>(d[c / 2][(first + i) / 2 * 4 + c % 2 * 2 + i % 2]);
      });
    }
  }
};

}  // namespace sm90
