// What NVIDIA's runtime computes on the host, in IEEE floats.
#include "targets/nvdla/simulator/engines.h"
#include "targets/nvdla/simulator/numbers.h"

namespace pumice::nvdla::sim {
namespace {

float read_host_value(const HostOperation& operation, const std::byte* from) {
  if (operation.src_format == HostFormat::Fp16) return half_to_float(load<std::uint16_t>(from));
  return static_cast<float>(load<std::int8_t>(from)) * operation.input_scale;
}

void write_host_value(const HostOperation& operation, std::byte* to, float value) {
  if (operation.dst_format == HostFormat::Fp16) return store(to, float_to_half(value));
  const float scaled = value / operation.output_scale;
  store(to, static_cast<std::int8_t>(std::isnan(scaled) ? 0 : std::clamp(scaled, -128.0F, 127.0F)));
}

void run_softmax(const HostOperation& operation, const Machine& machine) {
  const auto rounded = [](float x) { return half_to_float(float_to_half(x)); };
  const Field bytes = host_element_bytes(operation.src_format);
  std::vector<float> values(operation.src.channels);
  float largest = -std::numeric_limits<float>::infinity(), sum = 0;
  for (Field c = 0; c < std::ssize(values); ++c) {
    values[c] = rounded(read_host_value(operation, machine.at(operation.src.address) + c * bytes));
    largest = std::max(largest, values[c]);
  }
  for (float& value : values) sum += value = std::exp(value - largest);
  for (Field c = 0; c < std::ssize(values); ++c)
    write_host_value(operation, machine.at(operation.dst.address) + c * bytes, rounded(values[c] / sum));
}

void run_power(const HostOperation& operation, const Machine& machine) {
  const Field bytes = host_element_bytes(operation.src_format), atom = host_atom_bytes(operation.src_format);
  for (Field c = 0; c < operation.src.channels; ++c) {
    for (Field y = 0; y < operation.src.height; ++y) {
      for (Field x = 0; x < operation.src.width; ++x) {
        const auto at = [&](const Cube& cube) {
          const Feature feature{machine.at(cube.address), atom, cube.line_stride, cube.surface_stride};
          return feature.at(c * bytes / atom, y, x) + c * bytes % atom;
        };
        const float base = operation.shift + operation.scale * read_host_value(operation, at(operation.src));
        write_host_value(operation, at(operation.dst), std::pow(base, operation.power));
      }
    }
  }
}

}  // namespace

void run(const HostOperation& operation, const Machine& machine) {
  (operation.kind == HostOperation::Kind::Softmax ? run_softmax : run_power)(operation, machine);
}

}  // namespace pumice::nvdla::sim
