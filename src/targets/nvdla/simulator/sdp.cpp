// SDP: X1, X2, Y and the output convertor. Each step is one loop over a batch of whole atoms.
#include <array>

#include "base/vectorised.h"
#include "targets/nvdla/simulator/engines.h"
#include "targets/nvdla/simulator/lut.h"
#include "targets/nvdla/simulator/numbers.h"

namespace pumice::nvdla::sim {
namespace {

constexpr Field kBatchElements = 1024;

struct SdpJob {
  const Sdp& sdp;
  const Lut* lut;
  const Machine& machine;
  Feature src, dst;
  /// Of an atom in the working precision.
  Field lanes = 0;
};

/// Some pixels of one surface. Value is std::int64_t or float.
template <class Value>
class SdpBatch {
 public:
  SdpBatch(const SdpJob& job, Field surface, Field first_pixel, Field pixels)
      : job_(job),
        surface_(surface),
        first_pixel_(first_pixel),
        pixels_(pixels),
        count_(pixels * job.lanes) {}

  void run() {
    read_source();
    for (const SdpStage* stage : {&job_.sdp.x1, &job_.sdp.x2}) {
      if (stage->enable) run_x(*stage);
    }
    if (job_.sdp.y.enable) run_y(job_.sdp.y);
    write_result();
  }

 private:
  static constexpr bool kIsFloat = std::is_same_v<Value, float>;
  using Values = std::array<Value, kBatchElements>;

  /// Calls `visit(bytes, first element, count)` for each stretch of elements that is contiguous in `feature`.
  /// A 16-bit cube beside INT8 has two surfaces for each of the batch's.
  void for_each_stretch(const Feature& feature, Field element_bytes, const auto& visit) const {
    const Field lanes = job_.lanes, width = job_.sdp.src.width;
    const Field own_lanes = feature.pixel_stride / element_bytes, parts = lanes / own_lanes;
    for (Field p = 0, y = first_pixel_ / width, x = first_pixel_ % width; p < pixels_;) {
      const Field pixels = parts == 1 ? std::min(width - x, pixels_ - p) : 1;
      for (Field part = 0; part < parts; ++part)
        visit(feature.at(surface_ * parts + part, y, x), p * lanes + part * own_lanes, pixels * own_lanes);
      p += pixels;
      x += pixels;
      if (x == width) {
        x = 0;
        ++y;
      }
    }
  }

  /// Takes the first of every `Step` elements.
  template <class Stored, Field Step>
  static void widen(const std::byte* from, Value* __restrict to, Field count) {
    for (Field i = 0; i < count; ++i) {
      const auto stored = load<Stored>(from + i * Step * sizeof(Stored));
      if constexpr (kIsFloat && sizeof(Stored) == 2) {
        to[i] = from_half(stored);
      } else {
        to[i] = stored;  // NOLINT(bugprone-signed-char-misuse): it is a number.
      }
    }
  }

  template <Field Step>
  static void widen(Field bytes, const std::byte* from, Value* to, Field count) {
    if (!kIsFloat && bytes == 1) return widen<std::int8_t, Step>(from, to, count);
    widen<std::int16_t, Step>(from, to, count);
  }

  void read_source() {
    const Field bytes = job_.sdp.src.port == Port::Wire ? 4 : element_bytes(job_.sdp.src_precision);
    for_each_stretch(job_.src, bytes, [&](const std::byte* from, Field first, Field count) {
      if (bytes != 4) return widen<1>(bytes, from, &values_[first], count);
      widen<std::conditional_t<kIsFloat, float, std::int32_t>, 1>(from, &values_[first], count);
    });
  }

  /// Fills operands_ with the stage's multipliers, or with its ALU operands.
  void read_operands(const SdpStage& stage, bool is_multiplier) {
    if (stage.mode == OperandMode::PerLayer) {
      const Field operand = is_multiplier ? stage.mul_operand : stage.alu_operand;
      if constexpr (kIsFloat) {
        std::fill_n(operands_.begin(), count_,
                    &stage == &job_.sdp.y ? float_of(operand) : from_half(operand));
      } else {
        std::fill_n(operands_.begin(), count_, operand);
      }
      return;
    }
    const Field lanes = job_.lanes, bytes = element_bytes(stage.precision),
                atom = lanes * operand_bytes(stage);
    const bool is_pair = stage.type == StageOp::Both, is_per_point = stage.mode == OperandMode::PerPoint;
    std::byte* base = job_.machine.at(stage.data.address) + (is_pair && is_multiplier ? bytes : 0);
    const auto read = [&](const std::byte* from, Field first, Field count) {
      is_pair ? widen<2>(bytes, from, &operands_[first], count)
              : widen<1>(bytes, from, &operands_[first], count);
    };
    if (is_per_point)
      return for_each_stretch({base, atom, stage.data.line_stride, stage.data.surface_stride},
                              operand_bytes(stage), read);
    read(base + surface_ * atom, 0, lanes);
    for (Field done = lanes; done < count_; done *= 2)
      std::copy_n(operands_.begin(), std::min(done, count_ - done), &operands_[done]);
  }

  void apply(Values& values, const auto& step) const {
    for (Field i = 0, count = count_; i < count; ++i) values[i] = step(values[i]);
  }

  void combine(const auto& step) {
    for (Field i = 0, count = count_; i < count; ++i) values_[i] = step(values_[i], operands_[i]);
  }

  void run_alu(AluOp op) {
    if constexpr (kIsFloat) {
      if (op == AluOp::Sum) return combine([](float x, float a) { return add32(x, a); });
      combine([op](float x, float a) { return op == AluOp::Max ? max32(x, a) : min32(x, a); });
    } else {
      if (op == AluOp::Sum) return combine([](Field x, Field a) { return x + a; });
      combine([op](Field x, Field a) { return (x > a) == (op == AluOp::Max) ? x : a; });
    }
  }

  void run_multiplier(const SdpStage& stage) {
    const bool is_prelu = stage.act == Activation::Prelu;
    if constexpr (kIsFloat) {
      combine([=](float x, float m) { return is_prelu && !is_negative(x) ? x : multiply32(x, m); });
    } else {
      combine([=, shift = stage.truncate](Field x, Field m) {
        return saturate(is_prelu && x >= 0 ? x : round_shift(x * m, shift), 32);
      });
    }
  }

  void run_x(const SdpStage& stage) {
    if (stage.uses_alu()) {
      read_operands(stage, false);
      if constexpr (!kIsFloat) {
        const Field shift = std::min<Field>(stage.shift_value, 32);
        if (shift > 0) apply(operands_, [=](Field a) { return saturate(a << shift, 32); });
      }
      run_alu(stage.alu_type);
    }
    if (stage.multiplies()) {
      read_operands(stage, true);
      run_multiplier(stage);
    } else if constexpr (!kIsFloat) {
      apply(values_, [shift = stage.truncate](Field x) { return saturate(round_shift(x, shift), 32); });
    }
    if (stage.act != Activation::Relu) return;
    if constexpr (kIsFloat) {
      apply(values_, [](float x) { return is_negative(x) && !is_nan(x) ? 0 : x; });
    } else {
      apply(values_, [](Field x) { return std::max<Field>(x, 0); });
    }
  }

  void convert(Values& values, const Convertor cvt, int bits) const {
    if constexpr (!kIsFloat)
      apply(values,
            [=](Field x) { return saturate(round_shift((x - cvt.offset) * cvt.scale, cvt.truncate), bits); });
  }

  void run_y(const SdpStage& stage) {
    if (stage.multiplies()) {
      read_operands(stage, true);
      if (stage.reads_memory() && stage.mul_cvt.enable) convert(operands_, stage.mul_cvt, 32);
      run_multiplier(stage);
    }
    if (stage.uses_alu()) {
      read_operands(stage, false);
      if (stage.reads_memory() && stage.alu_cvt.enable) convert(operands_, stage.alu_cvt, 32);
      run_alu(stage.alu_type);
      if constexpr (!kIsFloat) apply(values_, [](Field x) { return saturate(x, 32); });
    }
    if (job_.lut) apply(values_, [&](Value x) { return look_up_for_sdp(*job_.lut, x); });
  }

  template <class Stored>
  void write(const auto& narrow) const {
    for_each_stretch(job_.dst, sizeof(Stored), [&](std::byte* __restrict to, Field first, Field count) {
      for (Field i = 0; i < count; ++i)
        store(to + i * sizeof(Stored), static_cast<Stored>(narrow(values_[first + i])));
    });
  }

  void write_result() {
    const Precision precision = job_.sdp.dst_precision;
    if constexpr (kIsFloat) {
      if (precision == Precision::Fp16) return write<std::uint16_t>([](float x) { return to_half(x); });
      write<std::int16_t>(
          [](float x) { return is_nan(x) ? INT16_MIN : saturate(std::lround(from_half(to_half(x))), 16); });
    } else {
      convert(values_, job_.sdp.out_cvt, precision == Precision::Fp16 ? 17 : 8 * element_bytes(precision));
      if (precision == Precision::Int8) return write<std::int8_t>(std::identity());
      if (precision == Precision::Int16) return write<std::int16_t>(std::identity());
      write<std::uint16_t>([](Field x) { return to_half(static_cast<float>(x)); });
    }
  }

  const SdpJob& job_;
  Field surface_, first_pixel_, pixels_, count_;
  Values values_, operands_;
};

template <class Value>
void run_batch(const SdpJob& job, Field surface, Field first_pixel, Field pixels) {
  SdpBatch<Value>(job, surface, first_pixel, pixels).run();
}

}  // namespace

void run(const Sdp& sdp, const DlaTask& task, const Feature& src, const Feature& dst,
         const Machine& machine) {
  const bool looks_up = sdp.y.enable && sdp.y.act == Activation::Lut;
  const SdpJob job{sdp, looks_up ? &task.luts[sdp.lut_index] : nullptr,        machine, src,
                   dst, machine.hardware.atom_elements(working_precision(sdp))};
  const auto run_one =
      sdp.src_precision == Precision::Fp16 ? vectorised<run_batch<float>>() : vectorised<run_batch<Field>>();
  const Field pixels = sdp.src.height * sdp.src.width, batch_pixels = kBatchElements / job.lanes;
  const Field batches = ceil_div(pixels, batch_pixels);
  const Field nanoseconds = std::min(pixels, batch_pixels) * job.lanes * (looks_up ? 30 : 3);
  machine.share(ceil_div(sdp.src.channels, job.lanes) * batches, nanoseconds, [&](Field begin, Field end) {
    for (Field i = begin; i < end; ++i) {
      const Field first = i % batches * batch_pixels;
      run_one(job, i / batches, first, std::min(batch_pixels, pixels - first));
    }
  });
}

}  // namespace pumice::nvdla::sim
