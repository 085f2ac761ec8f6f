#include "cuda/gpu_bench.h"

#include <algorithm>

#include "cuda/emulator.h"
#include "passes/passes.h"
#include "targets/cuda/families/registry.h"
#include "targets/cuda/jit/kernel_compiler.h"
#include "targets/cuda/runtime/execution.h"
#include "targets/cuda/select/precisions.h"

namespace pumice::test {

cuda::Schedule schedule_for(Graph graph, const cuda::Target& target, const BuildOptions& options) {
  simplify(graph);
  return cuda::schedule_by_estimate(std::move(graph), target, options);
}

cuda::Schedule schedule_with_widest_fusion(Graph graph, const cuda::Target& target,
                                           const BuildOptions& options) {
  simplify(graph);
  cuda::fuse_for_gpu(graph);
  const std::vector<cuda::TypedPlan> plans = cuda::typed_plans(std::move(graph), target, options);
  cuda::Draft& draft = *plans.front().draft;
  cuda::Proposal& widest = *std::ranges::max_element(
      draft.proposals, {}, [](const cuda::Proposal& each) { return each.items.size(); });
  cuda::Cover cover = draft.alone;
  std::erase_if(cover, [&](const cuda::Proposal* alone) {
    return std::ranges::count(widest.items, alone->anchor) > 0;
  });
  cover.push_back(&widest);
  return cuda::bind_cover(draft, cover);
}

TestGpu TestGpu::emulated() {
  // With few multiprocessors, small tensors get the kernels that large ones do on a real card.
  cuda::Target target = cuda::named_target("sm_" + std::to_string(kEmulatedSm));
  target.multiprocessors = 4;
  target.features |= cuda::kFloat8;
  return {emulated_gpu(), target, compile_for_emulator};
}

std::optional<TestGpu> TestGpu::real(const std::string& name) {
  if (!cuda::status().at(0).available) return std::nullopt;
  const cuda::Gpu gpu = cuda::Gpu::open(0);
  const cuda::Target target =
      name.empty() ? cuda::target_of(gpu) : cuda::as_run_on(cuda::named_target(name), gpu);
  if (!cuda::runs_on(target.sm, gpu.sm())) return std::nullopt;
  static const cuda::DiskCache kCache{BuildOptions()};
  const auto compiler = std::make_shared<cuda::KernelCompiler>(cuda::nvrtc_for_this_machine(gpu.sm()),
                                                               target.sm, kCache, Progress());
  return TestGpu{gpu, target, [=](const std::vector<std::string>& sources) {
                   return compiler->compile(sources, {gpu.sm()});
                 }};
}

std::vector<std::vector<Tensor>> TestGpu::run(cuda::Schedule schedule, const BuildOptions& options,
                                              const std::vector<std::vector<Tensor>>& input_sets) const {
  const std::vector<cuda::Binding> bindings = schedule.inputs;
  Ints symbols;
  for (const Symbol& symbol : schedule.storage.symbols) symbols.push_back(symbol.max);
  const cuda::LoadedCode code(gpu, cuda::assemble(std::move(schedule), target, options, compile));
  const std::unique_ptr<Execution> execution = code.create_execution();

  std::vector<std::vector<Tensor>> outputs;
  for (const std::vector<Tensor>& inputs : input_sets) {
    for (std::size_t i = 0; i < inputs.size(); ++i)
      for (int axis = 0; axis < inputs[i].rank(); ++axis)
        if (const auto symbol = bindings[i].type.shape[axis].as_symbol())
          symbols[*symbol] = inputs[i].shape()[axis];
    execution->set_inputs(inputs, symbols);
    execution->run();
    outputs.push_back(execution->outputs());
    if (!execution->take_overflow()) continue;
    // So a context does once it knows that the infinities are real, as those of these tests are.
    execution->pass_infinities(true);
    execution->run();
    outputs.back() = execution->outputs();
    execution->take_overflow();
    execution->pass_infinities(false);
  }
  return outputs;
}

}  // namespace pumice::test
