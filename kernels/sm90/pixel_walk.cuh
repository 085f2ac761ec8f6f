// The steps of one tile of a Hopper convolution, and the pixels that each reads: channels fastest, then taps,
// then the shortcut's channels.
#pragma once

#include "generic/output_batch.cuh"
#include "ptx/hopper.cuh"

namespace sm90 {

// In a strip, `pixel` is the first column.
struct Tile {
  int channel_tile, pixel, run, row = 0;
};

// Along one axis of the filter.
struct TapRange {
  int first, end;

  // The taps that reach an input of `size` from the windows that start at `from` to `to`. There is at least
  // one, which makes the sums zero where all see only padding.
  DEVICE static TapRange reaching(int from, int to, int size, int taps, int dilation) {
    TapRange range{0, taps};
    while (range.count() > 1 && to + range.first * dilation < 0) ++range.first;
    while (range.count() > 1 && from + (range.end - 1) * dilation >= size) --range.end;
    return range;
  }
  DEVICE int count() const { return end - first; }
};

// With kSkipsPadding a tile leaves out the taps that see only padding from all its pixels. The blocks of a
// cluster split the rest.
template <class P>
struct TileSteps {
  TapRange y, x;
  int first, count;

  DEVICE static u32 part() { return blockIdx.x % P::kSplits; }

  DEVICE TileSteps(const P& p, const Tile& tile) : x{0, P::kStackedColumns > 1 ? 1 : int(p.taps_x)} {
    u32 all = p.steps;
    if constexpr (P::kSkipsPadding) {
      int top = tile.row, bottom = tile.row + P::kTilePixels / 8 - 1;
      if constexpr (P::kStrips) {
        if constexpr (P::kStackedColumns == 1)
          x = TapRange::reaching(tile.pixel - p.pad_x, tile.pixel + 7 - p.pad_x, p.in_width, x.end,
                                 p.dilation_x);
      } else {
        const u32 first_row = u32(tile.pixel) / p.out_width;
        top = first_row % p.out_height;
        bottom = top + u32(tile.pixel + P::kTilePixels - 1) / p.out_width - first_row;
        // The tile goes on in the next image.
        if (u32(bottom) >= p.out_height) top = 0;
      }
      y = P::kStackedTaps > 1 ? TapRange{0, 1}
                              : TapRange::reaching(top * p.stride_y - p.pad_y, bottom * p.stride_y - p.pad_y,
                                                   p.in_height, p.taps_y, p.dilation_y);
      all = y.count() * x.count() * u32(p.channel_steps);
    }
    first = part() * all / P::kSplits;
    count = (part() + 1) * all / P::kSplits - first;
  }
};

template <class P>
struct PixelWalk {
  const P& p;
  TapRange columns;
  // `step` counts skipped steps too, as the weights do.
  int pixel, first_channel, out_x, out_y, image, step, channel_step, tap_x, tap_y;

  // Each block of a pair fetches half of the pixels.
  DEVICE static int first_fetched() { return P::kPaired ? blockIdx.x % 2 * (P::kTilePixels / 2) : 0; }

  DEVICE PixelWalk(const P& p, const Tile& tile, const TileSteps<P>& steps)
      : p(p), columns(steps.x), pixel(tile.pixel + first_fetched()), step(steps.first) {
    const u32 row = u32(pixel) / p.out_width, tap = u32(step) / p.channel_steps;
    first_channel =
        first_input_chunk(p, tile.channel_tile * P::kTileChannels) * (16 / sizeof(typename P::Element));
    out_x = u32(pixel) % p.out_width, out_y = row % p.out_height, image = tile.run + row / p.out_height;
    if constexpr (P::kStrips) out_x = tile.pixel, out_y = tile.row, image = tile.run;
    channel_step = u32(step) % p.channel_steps, tap_x = tap % p.taps_x, tap_y = tap / p.taps_x;
    if constexpr (P::kSkipsPadding) {
      tap_x = columns.first + tap % columns.count();
      tap_y = steps.y.first + tap / columns.count();
      step = (tap_y * u32(p.taps_x) + tap_x) * u32(p.channel_steps) + channel_step;
    }
  }

  DEVICE void next() {
    ++step;
    if (u32(++channel_step) < p.channel_steps) return;
    channel_step = 0;
    if (++tap_x < columns.end) return;
    tap_x = columns.first;
    ++tap_y;
    if constexpr (P::kSkipsPadding) step += (u32(p.taps_x) - columns.count()) * u32(p.channel_steps);
  }

  // The frames that a filter covers count as further channels, and the result's frames as images.
  DEVICE void load_frame(u32 to, u32 channel, Barrier& loaded) const {
    const int own = channel % p.frame_channels, deeper = channel / p.frame_channels * p.dilation_z;
    const int x = out_x * p.stride_x - p.pad_x, y = out_y * p.stride_y - p.pad_y;
    const int z = u32(image) % p.out_frames * p.stride_z - p.pad_z, clip = u32(image) / p.out_frames;
    if constexpr (P::kStrips)
      load_box(to, p.input, own, x + tap_x * p.dilation_x, y + tap_y * p.dilation_y, z + deeper, clip,
               loaded);
    else
      load_im2col(to, p.input, own, x, y, z, clip, tap_x * p.dilation_x, tap_y * p.dilation_y, deeper,
                  loaded);
  }

  DEVICE void load(u32 to, Barrier& loaded) const {
    constexpr int kStepChannels = P::kRowBytes / sizeof(typename P::Element);
    to += first_fetched() * P::kRowBytes;
    if constexpr (P::kHasShortcut) {
      if (const int past = step - p.main_steps; past >= 0)
        return load_im2col<P::kPaired>(to, p.shortcut, past * kStepChannels, out_x * p.shortcut_stride_x,
                                       out_y * p.shortcut_stride_y, image, 0, 0, loaded);
    }
    const int channel = first_channel + channel_step * kStepChannels;
    if constexpr (P::kHasFrames)
      load_frame(to, channel, loaded);
    else if constexpr (P::kPointwise)
      load_box<P::kPaired>(to, p.input, channel, pixel, 0, loaded);
    else if constexpr (P::kStrips)
      load_box(to, p.input, channel, out_x - p.pad_x + tap_x * p.dilation_x,
               out_y - p.pad_y + tap_y * p.dilation_y, image, loaded);
    else
      load_im2col<P::kPaired>(to, p.input, channel, out_x * p.stride_x - p.pad_x,
                              out_y * p.stride_y - p.pad_y, image, tap_x * p.dilation_x, tap_y * p.dilation_y,
                              loaded);
  }
};

}  // namespace sm90
