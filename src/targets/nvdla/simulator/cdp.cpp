// Cross-channel normalisation: x times a table of the sum of squares over the neighbouring channels.
#include "targets/nvdla/simulator/engines.h"
#include "targets/nvdla/simulator/lut.h"
#include "targets/nvdla/simulator/numbers.h"

namespace pumice::nvdla::sim {
namespace {

template <class Element>
struct IntegerNorm {
  using Stored = Element;
  static constexpr int kBits = 8 * sizeof(Stored);
  const Cdp& cdp;
  const Lut& lut;

  Field widen(Stored x) const {
    const Convertor& cvt = cdp.in_cvt;
    return saturate(round_shift((x - wrap(cvt.offset, kBits)) * cvt.scale, cvt.truncate), kBits + 1);
  }
  Stored finish(const Field* centre) const {
    Field sum = 0;
    for (Field i = -cdp.local_size / 2; i <= cdp.local_size / 2; ++i) sum += centre[i] * centre[i];
    const Field value =
        look_up_for_cdp(lut, cdp.bypass_sqsum ? *centre : sum) * (cdp.bypass_out_mul ? 1 : *centre);
    const Convertor& cvt = cdp.out_cvt;
    const Field offset = wrap(cvt.offset, kBits == 8 ? 25 : 32);
    return static_cast<Stored>(saturate(round_shift((value - offset) * cvt.scale, cvt.truncate), kBits));
  }
};

struct HalfNorm {
  using Stored = std::uint16_t;
  const Cdp& cdp;
  const Lut& lut;

  static float widen(Stored x) { return half_to_fp17(x); }
  Stored finish(const float* centre) const {
    const auto square = [&](Field i) { return multiply32(centre[i], centre[i]); };
    float sum = add32(add32(square(-1), square(1)), square(0));
    for (Field i = 2; i <= cdp.local_size / 2; ++i) sum = add32(sum, add32(square(-i), square(i)));
    const float factor = look_up_for_cdp(lut, cdp.bypass_sqsum ? *centre : sum);
    return to_half(!cdp.bypass_out_mul ? multiply17(*centre, factor) : is_nan(*centre) ? *centre : factor);
  }
};

template <class Norm>
void normalise(const Norm& norm, const Machine& machine) {
  using Stored = typename Norm::Stored;
  constexpr Field kReach = 4;
  const Cube& cube = norm.cdp.src;
  const Feature src = machine.feature(cube), dst = machine.feature(norm.cdp.dst);
  const Field lanes = src.pixel_stride / sizeof(Stored), channels = round_up(cube.channels, lanes);
  machine.share(cube.height * cube.width, channels * 30, [&](Field begin, Field end) {
    std::vector<decltype(norm.widen({}))> values(channels + 2 * kReach);
    for (Field pixel = begin; pixel < end; ++pixel) {
      const auto at = [&](const Feature& feature, Field c) {
        return feature.at(c / lanes, pixel / cube.width, pixel % cube.width) + c % lanes * sizeof(Stored);
      };
      for (Field c = 0; c < cube.channels; ++c) values[kReach + c] = norm.widen(load<Stored>(at(src, c)));
      for (Field c = 0; c < channels; ++c) store(at(dst, c), norm.finish(&values[kReach + c]));
    }
  });
}

}  // namespace

void run(const Cdp& cdp, const Lut& lut, const Machine& machine) {
  switch (cdp.in_precision) {
    case Precision::Int8: return normalise(IntegerNorm<std::int8_t>{cdp, lut}, machine);
    case Precision::Int16: return normalise(IntegerNorm<std::int16_t>{cdp, lut}, machine);
    case Precision::Fp16: return normalise(HalfNorm{cdp, lut}, machine);
  }
}

}  // namespace pumice::nvdla::sim
