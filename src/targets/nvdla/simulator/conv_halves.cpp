// The FP16 MAC array. It aligns the products of a step to the largest, in hops of four bits, and it shifts
// each while the multiplier still holds it as a carry-save pair. The bits that are lost depend on the
// multiplier's tree, so the tree is simulated. A vector holds pixels, which lets a weight's Booth digits
// pick ready rows.
#include <array>

#include "base/vectorised.h"
#include "targets/nvdla/simulator/engines.h"
#include "targets/nvdla/simulator/numbers.h"

namespace pumice::nvdla::sim {
namespace {

constexpr Field kVectorPixels = 8, kStepChannels = 64, kHalfShareKernels = 64;
// The alignment is spelt out, since it would otherwise differ with the vector width that a function is built
// for.
using Words [[gnu::vector_size(32), gnu::aligned(32)]] = std::uint32_t;
using Signed [[gnu::vector_size(32), gnu::aligned(32)]] = std::int32_t;

/// A half as the array splits it: `significand` times 16 to the power of `exponent`.
template <class Word>
void split_half(const Word& half, Word& significand, Word& exponent) {
  const Word field = half >> 10 & 31, fraction = half & 1023;
  significand = field == 0 ? fraction << 1 : (fraction + 1024) << (field & 3);
  exponent = field >> 2;
}

/// What one Booth digit adds to the tree. A negative digit's row is a complement, which `borrow` completes.
struct Row {
  Words times_four, borrow;
};

/// One input element of each pixel.
struct Operand {
  /// For the digits -2 to 2.
  Row rows[5];
  /// Far below any other where the element is zero.
  Signed exponent;
};

void prepare_operand(const Words& halves, Operand& operand) {
  Words significand, exponent;
  split_half(halves, significand, exponent);
  operand.exponent = significand == 0 ? Signed{} - 64 : __builtin_convertvector(exponent, Signed);
  for (int digit = -2; digit <= 2; ++digit) {
    const Words value = significand * static_cast<std::uint32_t>(std::abs(digit));
    const Words borrow = digit == 0 ? Words{} : (halves >> 15) ^ (digit < 0 ? 1U : 0U);
    operand.rows[digit + 2] = {(borrow != 0 ? ~value & 0xffff : value + 0x10000) << 2, borrow};
  }
}

struct CarrySave {
  Words sum, carry;

  void add(const Words& term) {
    const Words differ = sum ^ carry;
    carry = ((sum & carry) | (differ & term)) << 1;
    sum = differ ^ term;
  }
};

/// Four rows and the last one's borrow. `digits` has three bits for each.
void compress_rows(const Operand& operand, std::uint32_t digits, CarrySave& pair) {
  const Row &a = operand.rows[digits & 7], &b = operand.rows[digits >> 3 & 7],
            &c = operand.rows[digits >> 6 & 7], &d = operand.rows[digits >> 9 & 7];
  pair = {a.times_four >> 2, b.times_four | a.borrow};
  pair.add((c.times_four | b.borrow) << 2);
  pair.add((d.times_four | c.borrow) << 4);
  pair.add(d.borrow << 6);
}

void add_product(const Operand& operand, std::uint32_t weight, const Signed& largest, Words& total) {
  CarrySave low, high;
  compress_rows(operand, weight, low);
  compress_rows(operand, weight >> 12, high);
  low.add(high.sum << 8);
  low.add(high.carry << 8);
  const Signed wanted = (largest - operand.exponent - static_cast<std::int32_t>(weight >> 24)) * 4;
  // Every term is below 2^31, so this shift leaves nothing.
  const Words shift = __builtin_convertvector(wanted < 31 ? wanted : Signed{} + 31, Words);
  total += (low.sum >> shift) + (low.carry >> shift) - ((Words{} + 0x55550000) >> shift);
}

/// Half away from zero. `error` is what the exact value has beyond `x`.
template <int Bits>
double round_away(double x, double error = 0) {
  constexpr std::uint64_t kDropped = (std::uint64_t{1} << (53 - Bits)) - 1;
  const std::uint64_t bits = std::bit_cast<std::uint64_t>(x) - (x * error < 0 ? 1 : 0);
  return std::bit_cast<double>((bits + kDropped / 2 + 1) & ~kDropped);
}

using PixelSums = std::array<double, kVectorPixels>;

void add_step(const Operand* operands, const std::uint32_t* weights, Field count, PixelSums& accumulator) {
  Signed largest{};
  for (Field c = 0; c < count; ++c) {
    const Signed exponent =
        operands[c].exponent + (weights[c] == 0 ? -64 : static_cast<std::int32_t>(weights[c] >> 24));
    largest = exponent > largest ? exponent : largest;
  }
  PixelSums step{};
  // Eight products fit in 32 bits.
  for (Field first = 0; first < count; first += 8) {
    Words total{};
    for (Field c = first; c < std::min(first + 8, count); ++c) {
      if (weights[c] != 0) add_product(operands[c], weights[c], largest, total);
    }
    for (Field pixel = 0; pixel < kVectorPixels; ++pixel)
      step[pixel] += static_cast<std::int32_t>(total[pixel]);
  }
  const Signed scales = (largest * 4 - 50 + 127) << 23;
  for (Field pixel = 0; pixel < kVectorPixels; ++pixel) {
    const double a = accumulator[pixel], b = step[pixel] * float_of(scales[pixel]);
    const double sum = a + b, b_taken = sum - a;
    accumulator[pixel] = round_away<39>(sum, (a - (sum - b_taken)) + (b - b_taken));
  }
}

void multiply_vector(const ConvJob& job, const std::int16_t* patches, Field first_pixel, Field first_kernel) {
  const Field stride = job.kernels.stride,
              kernels = std::min(kHalfShareKernels, job.shape.count - first_kernel);
  Operand operands[kStepChannels];
  PixelSums accumulators[kHalfShareKernels] = {};
  for (const MacStep& step : job.steps) {
    for (Field c = 0; c < step.count; ++c) {
      Words halves{};
      for (Field pixel = 0; pixel < kVectorPixels; ++pixel)
        halves[pixel] = static_cast<std::uint16_t>(patches[pixel * stride + step.start + c]);
      prepare_operand(halves, operands[c]);
    }
    for (Field k = 0; k < kernels; ++k)
      add_step(operands, &job.kernels.recoded[(first_kernel + k) * stride + step.start], step.count,
               accumulators[k]);
  }
  for (Field k = 0; k < kernels; ++k) {
    std::byte* to = job.sum_at(first_kernel + k, first_pixel);
    for (Field pixel = 0; pixel < std::min(kVectorPixels, job.pixels() - first_pixel); ++pixel)
      store(to + pixel * job.sums.pixel_stride, static_cast<float>(round_away<24>(accumulators[k][pixel])));
  }
}

/// A sum is the first NaN that it meets, and a step meets its weights before its data.
void spread_nans(const ConvJob& job) {
  std::vector<std::int16_t> patch(job.kernels.stride);
  const auto first_nan = [&](const std::int16_t* kernel) -> const std::int16_t* {
    for (const MacStep& step : job.steps) {
      for (const std::int16_t* values : {kernel, static_cast<const std::int16_t*>(patch.data())}) {
        const std::int16_t *end = values + step.start + step.count,
                           *found = std::find_if(values + step.start, end, is_half_nan);
        if (found != end) return found;
      }
    }
    return nullptr;
  };
  for (Field pixel = 0; pixel < job.pixels(); ++pixel) {
    job.gather(pixel, patch.data());
    for (Field k = 0; k < job.shape.count; ++k) {
      if (const std::int16_t* nan = first_nan(&job.kernels.values[k * job.kernels.stride]))
        store(job.sum_at(k, pixel), from_half(*nan));
    }
  }
}

}  // namespace

/// Eight signed digits of three bits, each plus two, and above them the exponent. Zero stays zero.
std::uint32_t recode_weight(std::uint16_t half) {
  constexpr std::array<std::uint32_t, 8> kDigitsPlusTwo{2, 3, 3, 4, 0, 1, 1, 2};
  std::uint32_t significand = 0, exponent = 0;
  split_half<std::uint32_t>(half, significand, exponent);
  if (significand == 0) return 0;
  const std::uint32_t bits = half & 0x8000 ? ~(significand << 1) : significand << 1;
  std::uint32_t recoded = exponent << 24;
  for (int i = 0; i < 8; ++i) recoded |= kDigitsPlusTwo[bits >> 2 * i & 7] << 3 * i;
  return recoded;
}

void multiply_halves(const ConvJob& job, const Machine& machine) {
  const auto multiply = vectorised<multiply_vector>();
  const Field stride = job.kernels.stride, kernel_shares = ceil_div(job.shape.count, kHalfShareKernels);
  const Field nanoseconds = std::min(kHalfShareKernels, job.shape.count) * stride * 6;
  machine.share(ceil_div(job.pixels(), kVectorPixels) * kernel_shares, nanoseconds,
                [&](Field begin, Field end) {
                  std::vector<std::int16_t> patches(kVectorPixels * stride);
                  for (Field share = begin; share < end; ++share) {
                    const Field first = share / kernel_shares * kVectorPixels;
                    for (Field p = 0; p < std::min(kVectorPixels, job.pixels() - first); ++p)
                      job.gather(first + p, &patches[p * stride]);
                    multiply(job, patches.data(), first, share % kernel_shares * kHalfShareKernels);
                  }
                });
  if (job.kernels.has_nan || std::ranges::any_of(job.input.values, is_half_nan)) spread_nans(job);
}

}  // namespace pumice::nvdla::sim
