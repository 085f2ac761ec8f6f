#include "targets/cuda/select/time_run.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "targets/cuda/runtime/execution.h"

namespace pumice::cuda {
namespace {

/// All that the code's time depends on.
std::string run_key(const Code& code) {
  std::string key;
  for (const Kernel& kernel : code.kernels) key += kernel.ptx.text();
  for (const Step& step : code.steps) {
    const Launch& launch = step.launch;
    key += fmt::format("\n{} {} {}", launch.kernel, launch.lane, launch.blocks.optimum(code.symbols));
    for (const int awaited : launch.awaits) key += fmt::format(" <{}", awaited);
    for (const Argument& argument : launch.arguments)
      key += fmt::format(" {}", argument.integer.optimum(code.symbols));
  }
  return key;
}

double measure_run_us(const Segment& segment, const Code& code, const Gpu& gpu) {
  Ints symbols;
  for (const Symbol& symbol : code.symbols) symbols.push_back(symbol.opt);
  // Integers may be indices, for which only zero is sure to be in range.
  std::vector<Tensor> inputs;
  for (const Binding& input : code.inputs) {
    const Ints shape = evaluate(input.type.shape, symbols);
    inputs.push_back(is_float(input.type.element)
                         ? activation_pattern(input.type.element, element_count(shape)).reshaped(shape)
                         : Tensor(input.type.element, shape));
  }
  const LoadedCode loaded(gpu, segment);
  const std::unique_ptr<Execution> execution = loaded.create_execution();
  execution->set_inputs(inputs, symbols);
  constexpr double kMilliseconds = 100;
  std::vector<double> times = execution->time_runs(
      static_cast<int>(std::clamp(kMilliseconds / execution->time_runs(1).at(0), 3.0, 200.0)));
  // Other programs on the GPU only ever add time.
  std::ranges::sort(times);
  return 1000 * times[times.size() / 4];
}

}  // namespace

double time_run(const Segment& segment, const TuningGpu& on) {
  const Code code = Code::from_record(segment.program);
  const std::string key = on.identity + run_key(code);
  std::string nanoseconds(on.cache.find("runs", key).value_or(Bytes()).text());
  if (nanoseconds.empty()) {
    nanoseconds = std::to_string(std::lround(1000 * measure_run_us(segment, code, on.gpu)));
    on.cache.store("runs", key, nanoseconds);
  }
  return std::stod(nanoseconds) / 1000;
}

}  // namespace pumice::cuda
