#include "targets/nvdla/compiler/wide_sums.h"

#include <algorithm>
#include <cmath>

#include "targets/nvdla/compiler/convolution.h"
#include "targets/nvdla/compiler/sdp_stages.h"

namespace pumice::nvdla {

float high_digit_scale(const Filter& filter, const Format& input, const Steps& steps) {
  const float* weight = filter.weights.elements<float>().data();
  double bound = 0;
  for (Field kernel = 0; kernel < filter.kernels(); ++kernel) {
    double total = 0;
    for (Field i = filter.channels() * filter.taps(); i > 0; --i) total += std::fabs(*weight++);
    bound = std::max(bound, total * filter.gain * input.magnitude() + std::fabs(filter.bias[kernel]));
  }
  for (const Step& step : steps) {
    const double operand =
        largest_magnitude(step.values) * (step.tensor ? step.tensor->format.magnitude() : 1);
    if (step.kind == Step::Kind::Add) bound += operand;
    if (step.kind == Step::Kind::Multiply) bound *= operand;
    if (step.kind == Step::Kind::Leaky) bound *= std::max(operand, 1.0);
    if (step.kind != Step::Kind::Max && step.kind != Step::Kind::Min) continue;
    for (const double limit : step.values)
      bound = std::max(bound, step.tensor ? operand : step.kind == Step::Kind::Max ? limit : -limit);
  }
  // Rounding the weights may add a little.
  return static_cast<float>(std::max(bound, 1e-20) / 120);
}

void convolve_to_digits(Assembler& assembler, const View& input, const Filter& filter, const Steps& steps,
                        const Digits& digits) {
  Steps negated = steps, remainder = steps;
  negated.push_back({Step::Kind::Multiply, {-1}});
  remainder.push_back({.kind = Step::Kind::Add, .tensor = digits.high});
  convolve(assembler, input, filter, negated, digits.high);
  convolve(assembler, input, filter, remainder, digits.low);
}

Filter part_of(const Filter& filter, Interval channels) {
  Filter part = filter;
  part.weights = Tensor(DataType::Float32, {filter.kernels(), channels.count, filter.y.taps, filter.x.taps});
  const Field stretch = channels.count * filter.taps();
  for (Field kernel = 0; kernel < filter.kernels(); ++kernel) {
    std::copy_n(
        &filter.weights.elements<float>()[(kernel * filter.channels() + channels.first) * filter.taps()],
        stretch, &part.weights.elements<float>()[kernel * stretch]);
    part.first_channels[kernel] += channels.first;
    part.bias[kernel] = 0;
  }
  return part;
}

void convolve_in_parts(Assembler& assembler, const View& input, const Filter& filter, Field channels,
                       const Steps& steps, const View& output) {
  const bool is_integer = input.format.is_integer();
  std::vector<Filter> parts;
  float high_scale = 0;
  for (const Interval range : pieces_of(filter.channels(), channels)) {
    parts.push_back(part_of(filter, range));
    high_scale = std::max(high_scale, high_digit_scale(parts.back(), input.format, {}));
  }

  // The planes of each atom of the output lie together, so that a kernel of the last convolution reads one
  // run.
  const Field planes = std::ssize(parts) * (is_integer ? 2 : 1), atom = output.atom_channels;
  const Extent& extent = output.extent;
  const View sums =
      assembler.scratch({output.surfaces() * planes * atom, extent.height, extent.width},
                        is_integer ? Format{Precision::Int8, high_scale / kDigitBase} : Format{});
  const auto plane = [&](Field index, float scale) {
    View view = sums.channels({index * atom, extent.channels});
    view.surface_stride *= planes;
    view.format.scale = scale;
    return view;
  };
  for (Field part = 0; part < std::ssize(parts); ++part) {
    if (is_integer) {
      convolve_to_digits(assembler, input, parts[part], {},
                         {plane(2 * part, high_scale), plane(2 * part + 1, sums.format.scale)});
    } else {
      convolve(assembler, input, parts[part], {}, plane(part, 1));
    }
  }

  Filter total{.weights = Tensor(DataType::Float32, {extent.channels, (planes - 1) * atom + 1, 1, 1}),
               .bias = filter.bias,
               .scales = std::vector<float>(extent.channels, 1)};
  for (Field kernel = 0; kernel < extent.channels; ++kernel) {
    total.first_channels.push_back(kernel / atom * planes * atom + kernel % atom);
    for (Field index = 0; index < planes; ++index)
      total.weights.elements<float>()[kernel * total.channels() + index * atom] =
          is_integer && index % 2 == 0 ? -kDigitBase : 1;
  }
  convolve(assembler, sums, std::move(total), steps, output);
}

}  // namespace pumice::nvdla
