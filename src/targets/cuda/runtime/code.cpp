#include "targets/cuda/runtime/code.h"

#include <algorithm>

#include "base/record_fields.h"

namespace pumice::cuda {
namespace {

/// Code itself has to_record(), so its fields are listed on a stand-in.
struct StoredCode : Code {
  Record to_record() const = delete;
  static Code from_record(const Record&) = delete;

  void fields(auto&& visit) {
    visit("sm", sm);
    visit("symbols", symbols);
    visit("kernels", kernels);
    visit("constants", constants);
    visit("buffers", buffers);
    visit("buffer_bytes", buffer_bytes);
    visit("guarded", guarded);
    visit("inputs", inputs);
    visit("outputs", outputs);
    visit("steps", steps);
    visit("counts", counts);
  }
};

void require_index(int index, std::size_t count) {
  if (index < 0 || static_cast<std::size_t>(index) >= count)
    damaged_record("its GPU code names a part that it lacks");
}

void validate_place(const Code& code, const std::optional<Place>& place) {
  if (!place) damaged_record("its GPU code lacks an address");
  if (place->space == Place::Space::Buffer) require_index(place->index, code.buffers.size());
  if (place->space == Place::Space::Constant) require_index(place->index, code.constants.size());
}

void validate_launch(const Code& code, const Launch& launch) {
  require_index(launch.kernel, code.kernels.size());
  for (const Argument& argument : launch.arguments) {
    if (argument.kind == Argument::Kind::Pointer || argument.kind == Argument::Kind::TensorMap)
      validate_place(code, argument.place);
    if (argument.kind == Argument::Kind::TensorMap && !argument.map)
      damaged_record("its GPU code lacks a tensor map");
  }
  for (const Launch& exact : launch.exact) validate_launch(code, exact);
}

void validate_step(const Code& code, const Step& step) {
  using Kind = Step::Kind;
  if (step.kind == Kind::ReadSymbol || step.kind == Kind::Loop) validate_place(code, step.number);
  if (step.kind == Kind::If || step.kind == Kind::Loop) validate_place(code, step.condition);
  if (step.kind != Kind::Launch && step.kind != Kind::If) require_index(step.symbol, code.symbols.size());
  if (step.kind == Kind::Launch) validate_launch(code, step.launch);
}

}  // namespace

bool Code::has_lanes() const {
  return std::any_of(steps.begin(), steps.end(), [](const Step& step) { return step.launch.lane != 0; });
}

bool Code::updates_in_place(const Binding& binding) const {
  return std::ranges::count(inputs, binding.buffer, &Binding::buffer) > 0 &&
         std::ranges::count(outputs, binding.buffer, &Binding::buffer) > 0;
}

Record Code::to_record() const { return pumice::to_record(StoredCode{*this}); }

Code Code::from_record(const Record& record) {
  Code code = pumice::from_record<StoredCode>(record);
  for (const auto* bindings : {&code.inputs, &code.outputs})
    for (const Binding& binding : *bindings) require_index(binding.buffer, code.buffers.size());
  for (const DeviceCount& count : code.counts) {
    require_index(count.symbol, code.symbols.size());
    require_index(count.buffer, code.buffers.size());
  }
  for (const Buffer& buffer : code.buffers)
    if (buffer.offset < 0 || buffer.bytes < 0 || buffer.bytes > code.buffer_bytes - buffer.offset)
      damaged_record("a buffer of its GPU code lies outside its memory");
  for_each_step(code.steps, [&](const Step& step) { validate_step(code, step); });
  for (std::size_t i = 0; i < code.steps.size(); ++i) {
    require_index(code.steps[i].launch.lane, kMostLanes);
    for (const int awaited : code.steps[i].launch.awaits) require_index(awaited, i);
  }
  return code;
}

}  // namespace pumice::cuda
