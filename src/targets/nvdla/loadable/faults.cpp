#include "targets/nvdla/loadable/faults.h"

namespace pumice::nvdla {

std::string_view name_of(FaultKind kind) {
  constexpr std::array<std::string_view, 9> kNames{
      "feature", "field-width", "shape", "banks", "address", "alignment", "hang", "race", "unsimulated"};
  return kNames.at(static_cast<std::size_t>(kind));
}

namespace checks {

void Faults::at(Field task, Field operation, std::string_view engine) {
  task_ = task;
  operation_ = operation;
  engine_ = engine;
}

void Faults::add(FaultKind kind, bool is_fatal, fmt::string_view text, fmt::format_args facts) {
  constexpr Field kMostKept = 1000;
  const Field earlier = is_fatal ? fatal_count_++ : std::ssize(faults_);
  if (earlier >= kMostKept) return;
  const std::string place = operation_ >= 0
                                ? fmt::format("task {}, operation {} ({}): ", task_, operation_, engine_)
                            : task_ >= 0 ? fmt::format("task {}: ", task_)
                                         : "";
  faults_.push_back({kind, is_fatal, task_, operation_, place + fmt::vformat(text, facts)});
}

void Faults::range(std::string_view name, Field value, Field least, Field most) {
  if (value < least || value > most)
    fatal(FaultKind::FieldWidth, "{} is {}, but {} takes {} to {}", name, value, hardware.name, least, most);
}

void Faults::equal(std::string_view name, Field value, Field wanted, std::string_view source) {
  if (value != wanted) fatal(FaultKind::Shape, "{} is {}, but {} is {}", name, value, source, wanted);
}

void Faults::precision(Precision precision) {
  if (precision != Precision::Int8 && !hardware.has_16_bit)
    fatal(FaultKind::Feature, "it is in {}, but {} has only INT8", name_of(precision), hardware.name);
}

void Faults::sides(std::string_view name, const Cube& cube) {
  for (const auto& [side, size] :
       {std::pair("width", cube.width), {"height", cube.height}, {"channel count", cube.channels}}) {
    if (size < 1 || size > kMaxCubeSide)
      range(fmt::format("the {} of {}", side, name), size, 1, kMaxCubeSide);
  }
}

void Faults::not_wire(std::string_view name, Port port) {
  if (port == Port::Wire) fatal(FaultKind::Feature, "{} is a wire, but can only be in memory", name);
}

void Faults::convertor(std::string_view name, const Convertor& convertor, Field most_truncate) {
  range(std::string(name) + ".scale", convertor.scale, INT16_MIN, INT16_MAX);
  range(std::string(name) + ".offset", convertor.offset, INT32_MIN, INT32_MAX);
  range(std::string(name) + ".truncate", convertor.truncate, 0, most_truncate);
}

}  // namespace checks
}  // namespace pumice::nvdla
