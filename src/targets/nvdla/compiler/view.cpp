#include "targets/nvdla/compiler/view.h"

#include <algorithm>

#include "base/errors.h"
#include "passes/precision/wide_values.h"

namespace pumice::nvdla {

double Format::magnitude() const {
  const double codes = precision == Precision::Int8 ? 128 : 32768;
  return is_integer() ? (codes + std::abs(zero_point)) * scale : kLargestHalf;
}

View View::channels(Interval range) const {
  ensure(range.first % atom_channels == 0, "a slice of channels starts inside an atom");
  View part = *this;
  part.address.offset += range.first / atom_channels * surface_stride;
  part.extent.channels = range.count;
  return part;
}

View View::crop(Interval rows, Interval columns) const {
  View part = *this;
  part.address.offset += rows.first * line_stride + columns.first * atom_bytes;
  part.extent.height = rows.count;
  part.extent.width = columns.count;
  return part;
}

bool View::is_scattered_pixel() const {
  return extent.pixels() == 1 && surfaces() > 1 && surface_stride != atom_bytes;
}

Cube View::cube() const {
  ensure(!is_scattered_pixel(), "an engine is given a pixel whose atoms lie apart");
  const Field line = extent.pixels() == 1 ? atom_bytes : line_stride;
  const Field surface = surfaces() == 1
                            ? std::max(line * extent.height, extent.pixels() == 1 ? 0 : surface_stride)
                            : surface_stride;
  return {.address = address,
          .size = (surfaces() - 1) * surface + (extent.height - 1) * line + extent.width * atom_bytes,
          .width = extent.width,
          .height = extent.height,
          .channels = extent.channels,
          .line_stride = line,
          .surface_stride = surface};
}

std::vector<Interval> even_pieces(Field total, Field most) {
  const Field count = ceil_div(total, most);
  std::vector<Interval> pieces;
  for (Field i = 0, first = 0; i < count; first += pieces[i++].count)
    pieces.push_back({first, total / count + (i < total % count ? 1 : 0)});
  return pieces;
}

std::vector<Interval> pieces_of(Field total, Field size) {
  std::vector<Interval> pieces;
  for (Field first = 0; first < total; first += size)
    pieces.push_back({first, std::min(size, total - first)});
  return pieces;
}

Reach reach_of(const Sweep& sweep, Field input_size, Interval outputs) {
  const Field begin = outputs.first * sweep.stride - sweep.pad, end = begin + sweep.covered(outputs.count);
  const Field first = std::max<Field>(begin, 0), last = std::min(end, input_size);
  return {{first, last - first}, first - begin, end - last};
}

}  // namespace pumice::nvdla
