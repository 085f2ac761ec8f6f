#include "targets/cuda/codegen/kernel_writer.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/element_types.h"

namespace pumice::cuda {

std::string_view device_type(DataType type) { return element_type(type).device_name; }

KernelWriter::KernelWriter(Storage& storage, std::string_view header, Sizes sizes)
    : storage_(storage), header_(header), compiles_sizes_in_(sizes == Sizes::CompiledIn) {}

void KernelWriter::constant(std::string_view name, std::int64_t value) {
  declarations_ += fmt::format("  static constexpr {} {} = {};\n",
                               std::abs(value) > INT32_MAX ? "i64" : "int", name, value);
}

void KernelWriter::alias(std::string_view name, std::string_view type) {
  declarations_ += fmt::format("  using {} = {};\n", name, type);
}

void KernelWriter::member(std::string_view code) { members_ += fmt::format("  {}\n", code); }

void KernelWriter::add(std::string_view type, std::string_view name, Argument argument) {
  declarations_ += fmt::format("  {} {};\n", type, name);
  call_.launch.arguments.push_back(std::move(argument));
  call_.argument_names.emplace_back(name);
}

void KernelWriter::integer(std::string_view name, const Dim& value) {
  if (compiles_sizes_in_ && value.is_static()) return constant(name, value.value());
  const bool is_wide = storage_.most(value) > INT32_MAX || value.lower_bound(storage_.symbols) < INT32_MIN;
  add(is_wide ? "i64" : "int", name,
      {.kind = is_wide ? Argument::Kind::Int64 : Argument::Kind::Int32, .integer = value});
}

void KernelWriter::divisor(std::string_view name, const Dim& value) {
  if (compiles_sizes_in_ && value.is_static())
    declarations_ +=
        fmt::format("  static constexpr u32 {} = {};\n", name, std::max<std::int64_t>(value.value(), 1));
  else
    add("Divisor", name, {.kind = Argument::Kind::Divisor, .integer = value});
}

void KernelWriter::real(std::string_view name, float value) {
  add("float", name, {.kind = Argument::Kind::Float, .real = value});
}

void KernelWriter::pointer(std::string_view name, std::string_view pointee, const Place& place) {
  add(fmt::format("{}*", pointee), name, {.kind = Argument::Kind::Pointer, .place = place});
}

void KernelWriter::tensor_map(std::string_view name, const Place& place, TensorMap map) {
  add("TensorMap", name, {.kind = Argument::Kind::TensorMap, .place = place, .map = std::move(map)});
}

void KernelWriter::direction() {
  call_.backwards_argument = static_cast<int>(call_.launch.arguments.size());
  add("int", "backwards", {});
}

std::string KernelWriter::size(const Dim& value) {
  if (value.is_static()) return fmt::format(fmt::runtime(value.value() < 0 ? "({})" : "{}"), value.value());
  const auto index = std::find(sizes_.begin(), sizes_.end(), value) - sizes_.begin();
  if (index == std::ssize(sizes_)) {
    sizes_.push_back(value);
    integer(fmt::format("size{}", index), value);
  }
  return fmt::format("p.size{}", index);
}

std::string KernelWriter::size_as_divisor(const Dim& value) {
  if (value.is_static()) return fmt::format("{}u", std::max<std::int64_t>(value.value(), 1));
  const auto index = std::find(divisors_.begin(), divisors_.end(), value) - divisors_.begin();
  if (index == std::ssize(divisors_)) {
    divisors_.push_back(value);
    divisor(fmt::format("divisor{}", index), value);
  }
  return fmt::format("p.divisor{}", index);
}

std::string KernelWriter::failure(int run_check) {
  if (!can_fail_) {
    pointer("failed_layer", "int", {.space = Place::Space::State});
    add("int", "layer", {.kind = Argument::Kind::LayerNumber});
  }
  can_fail_ = true;
  return fmt::format("atomicCAS(p.failed_layer, 0, p.layer + {});", run_check * kLayersPerCheck);
}

std::string KernelWriter::report(OverflowSign sign) {
  if (!can_report_) {
    pointer("overflow_signs", "int", {.space = Place::Space::State, .offset = kStateOverflowOffset});
    add("int", "watching_layer", {.kind = Argument::Kind::LayerNumber});
    member("DEVICE void report_overflow(int sign) const { overflow_signs[sign] = watching_layer; }");
  }
  can_report_ = true;
  return fmt::format("report_overflow({});", static_cast<int>(sign));
}

std::string KernelWriter::showing_zero() {
  if (std::ranges::count(call_.argument_names, "showing_zero") == 0)
    add("float", "showing_zero", {.kind = Argument::Kind::ShowingZero});
  return "p.showing_zero";
}

void KernelWriter::nest(std::string_view type, std::string_view name, const KernelWriter& inner) {
  declarations_ +=
      fmt::format("  struct {} {{\n{}{}  }} {};\n", type, inner.declarations_, inner.members_, name);
  const std::vector<Argument>& arguments = inner.call_.launch.arguments;
  call_.launch.arguments.insert(call_.launch.arguments.end(), arguments.begin(), arguments.end());
  for (const std::string& inner_name : inner.call_.argument_names)
    call_.argument_names.push_back(fmt::format("{}.{}", name, inner_name));
}

std::string KernelWriter::watch_inputs() {
  std::set<int> buffers;
  for (const Argument& argument : call_.launch.arguments)
    if (argument.place && argument.place->space == Place::Space::Buffer &&
        storage_.buffers[argument.place->index].watched_input > 0)
      buffers.insert(argument.place->index);
  if (buffers.empty()) return {};
  pointer("input_signs", "int", {.space = Place::Space::State, .offset = kStateOverflowOffset});
  std::string code;
  for (int i = 0; const int buffer : buffers) {
    const std::string name = fmt::format("watched{}", i++);
    pointer(name, "const float", {.index = buffer});
    add("i64", name + "_bytes", {.kind = Argument::Kind::Int64, .integer = storage_.buffers[buffer].bytes});
    add("int", name + "_number", {.integer = storage_.buffers[buffer].watched_input});
    code +=
        fmt::format("  watch_for_tiny_input(p.{0}, p.{0}_bytes / 4, p.input_signs + {1}, p.{0}_number);\n",
                    name, static_cast<int>(OverflowSign::TinyInput));
  }
  return code;
}

KernelCall KernelWriter::finish(std::string_view body, const Grid& grid) {
  const std::string watch = watch_inputs();
  const std::string bounds = grid.resident_blocks > 0
                                 ? fmt::format("{}, {}", grid.threads, grid.resident_blocks)
                                 : fmt::format("{}", grid.threads);
  call_.source = fmt::format(
      "#include \"{}\"\n{}\nstruct Arguments {{\n{}{}}};\n\n"
      "extern \"C\" __global__ void __launch_bounds__({}) {}(const __grid_constant__ Arguments p) "
      "{{\n{}{}\n}}\n",
      header_, watch.empty() ? "" : "#include \"generic/tiny_input.cuh\"\n", declarations_, members_, bounds,
      kEntryPoint, watch, body);
  call_.launch.blocks = grid.blocks;
  call_.launch.threads = grid.threads;
  call_.launch.shared_bytes = grid.shared_bytes;
  call_.launch.cluster = grid.cluster;
  return std::move(call_);
}

void add_preparation(KernelCall& call, std::string_view members) {
  constexpr std::string_view kParameter = "Arguments p) {\n";
  const std::size_t end = call.source.find("};\n\nextern \"C\" __global__");
  call.source.replace(call.source.find(kParameter, end), kParameter.size(),
                      "Arguments given) {\nArguments p = given;\nif (!p.prepare()) return;\n");
  call.source.insert(end, members);
}

}  // namespace pumice::cuda
