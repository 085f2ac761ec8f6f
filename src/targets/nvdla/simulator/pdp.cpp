// Pooling. A window is reduced along each of its rows and then down them, which FP16 sums can tell.
#include <array>

#include "targets/nvdla/simulator/engines.h"
#include "targets/nvdla/simulator/numbers.h"

namespace pumice::nvdla::sim {
namespace {

template <class Element>
struct IntegerPool {
  using Stored = Element;
  const Pdp& pdp;

  static std::int32_t widen(Stored x) { return x; }
  std::int32_t join(std::int32_t a, std::int32_t b) const {
    return pdp.mode == PoolMode::Average ? a + b
           : pdp.mode == PoolMode::Max   ? std::max(a, b)
                                         : std::min(a, b);
  }
  Stored finish(std::int32_t value, Field padded_cells) const {
    if (pdp.mode != PoolMode::Average) return static_cast<Stored>(value);
    const Field sum = value + padded_cells * pdp.padding_value[0];
    const Field mean =
        round_shift(round_shift(sum * (65536 / pdp.pool_width), 16) * (65536 / pdp.pool_height), 16);
    return static_cast<Stored>(saturate(mean, 8 * sizeof(Stored)));
  }
};

struct HalfAverage {
  using Stored = std::uint16_t;
  const Pdp& pdp;

  static float widen(Stored x) { return half_to_fp17(x); }
  static float join(float a, float b) { return add17(a, b); }
  Stored finish(float sum, Field) const {
    const auto reciprocal = [](Field size) { return round17(1.0 / static_cast<double>(size)); };
    return to_half(multiply17(multiply17(sum, reciprocal(pdp.pool_width)), reciprocal(pdp.pool_height)));
  }
};

/// It keeps the bits, so infinities pass.
struct HalfExtreme {
  using Stored = std::uint16_t;
  const Pdp& pdp;

  static Stored widen(Stored x) { return x; }
  Stored join(Stored a, Stored b) const {
    const auto rank = [](Stored x) { return x & 0x8000 ? 0x7fff - x : x; };
    return is_half_nan(a)                                       ? a
           : is_half_nan(b)                                     ? b
           : (rank(a) > rank(b)) == (pdp.mode == PoolMode::Max) ? a
                                                                : b;
  }
  static Stored finish(Stored value, Field) { return value; }
};

template <class Pool>
void pool_row(const Pool& pool, const Feature& src, const Feature& dst, Field surface, Field out_y) {
  using Stored = typename Pool::Stored;
  using Atom = std::array<decltype(Pool::widen({})), 32>;
  const Pdp& pdp = pool.pdp;
  const Field lanes = dst.pixel_stride / sizeof(Stored), start_y = out_y * pdp.stride_y - pdp.pad_top;
  const Field top = std::max<Field>(start_y, 0), bottom = std::min(start_y + pdp.pool_height, pdp.src.height);
  for (Field out_x = 0; out_x < pdp.dst.width; ++out_x) {
    const Field start_x = out_x * pdp.stride_x - pdp.pad_left;
    const Field left = std::max<Field>(start_x, 0), right = std::min(start_x + pdp.pool_width, pdp.src.width);
    Atom window{}, row{};
    for (Field y = top; y < bottom; ++y) {
      for (Field x = left; x < right; ++x) {
        const std::byte* atom = src.at(surface, y, x);
        for (Field i = 0; i < lanes; ++i) {
          const auto value = Pool::widen(load<Stored>(atom + i * sizeof(Stored)));
          row[i] = x == left ? value : pool.join(row[i], value);
        }
      }
      for (Field i = 0; i < lanes; ++i) window[i] = y == top ? row[i] : pool.join(row[i], window[i]);
    }
    const Field padded_cells = pdp.pool_height * pdp.pool_width - (bottom - top) * (right - left);
    for (Field i = 0; i < lanes; ++i)
      store(dst.at(surface, out_y, out_x) + i * sizeof(Stored), pool.finish(window[i], padded_cells));
  }
}

}  // namespace

void run(const Pdp& pdp, const Feature& src, const Machine& machine) {
  const Feature dst = machine.feature(pdp.dst);
  const Field lanes = machine.hardware.atom_elements(pdp.precision), height = pdp.dst.height;
  const auto run_with = [&](const auto& pool) {
    machine.share(ceil_div(pdp.dst.channels, lanes) * height,
                  pdp.dst.width * lanes * pdp.pool_height * pdp.pool_width, [&](Field begin, Field end) {
                    for (Field i = begin; i < end; ++i) pool_row(pool, src, dst, i / height, i % height);
                  });
  };
  if (pdp.precision == Precision::Int8) return run_with(IntegerPool<std::int8_t>{pdp});
  if (pdp.precision == Precision::Int16) return run_with(IntegerPool<std::int16_t>{pdp});
  pdp.mode == PoolMode::Average ? run_with(HalfAverage{pdp}) : run_with(HalfExtreme{pdp});
}

}  // namespace pumice::nvdla::sim
