// The module's entry, and the Program and Execution that the runtime sees.
#include <algorithm>
#include <chrono>

#include "base/errors.h"
#include "base/text.h"
#include "targets/cpu/kernels/nan_watch.h"
#include "targets/cpu/loops/forks.h"
#include "targets/cpu/loops/parallel.h"
#include "targets/cpu/module/frame.h"
#include "targets/cpu/rules.h"

namespace pumice::cpu {
namespace {

template <class Work>
double milliseconds_of(Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

class CpuExecution final : public Execution {
 public:
  CpuExecution(const Model& model, int threads, void* arena)
      : threads_(threads),
        symbols_(optimum_values(model.program.graph.symbols)),
        frame_(model, model.program.graph, symbols_, &nan_watch_) {
    const ThreadCount scope(threads_);
    frame_.allocate(arena);
    frame_.prepare_static_steps();
  }

  void set_inputs(std::span<const Tensor> inputs, const Ints& symbol_values) override {
    const Graph& graph = frame_.graph();
    if (inputs.size() != graph.inputs().size() || symbol_values.size() != symbols_.size())
      damaged_record("its program does not take its inputs");
    symbols_ = symbol_values;
    inputs_.assign(inputs.begin(), inputs.end());
    for (int i = 0; i < std::ssize(inputs_); ++i) {
      const Type& type = graph.type(graph.inputs()[i]);
      if (inputs_[i].type() != type.element || inputs_[i].shape() != evaluate(type.shape, symbols_))
        damaged_record("its program does not take its inputs");
    }
  }

  void run() override {
    const ThreadCount scope(threads_);
    run_on(frame_);
    if (!nan_watch_.take_alarm()) return;
    if (!nan_frame_) nan_frame_.emplace(frame_.model(), frame_.graph(), symbols_, nullptr);
    run_on(*nan_frame_);
  }

  std::optional<Overflow> take_overflow() override { return last_frame_->take_overflow(); }

  std::vector<Activation> activations() override { return activations_; }

  std::vector<Tensor> outputs() override {
    std::vector<Tensor> results;
    for (int i = 0; i < std::ssize(frame_.graph().outputs()); ++i)
      results.push_back(last_frame_->output(i).clone());
    return results;
  }

  std::vector<double> time_runs(int count) override {
    std::vector<double> times(count);
    for (double& time : times) time = milliseconds_of([&] { run(); });
    return times;
  }

  std::vector<double> time_layers(int count) override {
    const ThreadCount scope(threads_);
    std::vector<std::vector<double>> times(frame_.step_count());
    for (int repeat = 0; repeat < count; ++repeat)
      for (int step = 0; step < frame_.step_count(); ++step)
        times[step].push_back(milliseconds_of([&] { frame_.run_step(step); }));
    std::vector<double> medians;
    for (const std::vector<double>& layer : times) medians.push_back(median_of(layer));
    return medians;
  }

 private:
  void bind_inputs(Frame& frame) const {
    for (int i = 0; i < std::ssize(inputs_); ++i) frame.bind_input(i, inputs_[i].bytes().data());
  }

  void run_on(Frame& frame) {
    last_frame_ = &frame;
    frame.take_overflow();
    bind_inputs(frame);
    if (frame.model().program.keep_activations) {
      activations_ = frame.run_keeping_activations();
    } else {
      frame.run();
    }
  }

  int threads_;
  Ints symbols_;
  std::vector<Tensor> inputs_;
  std::vector<Activation> activations_;
  NanWatch nan_watch_;
  Frame frame_;
  /// For a run that raises the watch's alarm.
  std::optional<Frame> nan_frame_;
  Frame* last_frame_ = &frame_;
};

/// oneDNN sizes a kernel's scratch memory for the threads of the moment, so an execution keeps to one number.
int threads_for(const StoredProgram& program) {
  // OpenMP ends the process if it cannot start a thread.
  constexpr int kMostThreads = 1024;
  if (program.threads > kMostThreads)
    bad_input("thread-count", fmt::format("{} threads are more than the CPU target takes", program.threads),
              fmt::format("ask for {} or fewer; one for each core is fastest", kMostThreads));
  return program.threads > 0 ? program.threads : ThreadCount::current();
}

class CpuProgram final : public Program {
 public:
  CpuProgram(StoredProgram program, std::int64_t stated_arena_bytes)
      : model_(std::move(program)),
        threads_(threads_for(model_.program)),
        stated_arena_bytes_(stated_arena_bytes) {}

  std::size_t step_count() const { return model_.schedules.at(&model_.program.graph).steps.size(); }
  std::unique_ptr<Execution> create_execution() const override { return create_execution_in(nullptr); }
  std::unique_ptr<Execution> create_execution_in(void* arena) const override {
    // Memory is planned again on loading, so an engine from another release may need more than it says.
    const bool fits = model_.schedules.at(&model_.program.graph).memory.arena_bytes <= stated_arena_bytes_;
    return std::make_unique<CpuExecution>(model_, threads_, fits ? arena : nullptr);
  }

 private:
  Model model_;
  int threads_;
  std::int64_t stated_arena_bytes_;
};

Decision view_decision(const Node& node) {
  return kViewRule.applied(fmt::format(
      "{} {} costs nothing: {}", name_of(node.op), in_quotes(node.origin.name()),
      node.as<Concat>() ? "its inputs are written where it needs them" : "it is a view of its input"));
}

class CpuModule final : public Module {
 public:
  CpuModule() { prepare_for_forks(); }

  std::string description() const override {
    const int threads = ThreadCount::current();
    return fmt::format("{} thread{}, {}", threads, threads == 1 ? "" : "s", onednn::description());
  }

  Roofline measure_roofline(int threads) const override {
    const ThreadCount scope(threads);
    threads = ThreadCount::current();
    const auto best_ms = [](const auto& work) {
      double best = milliseconds_of(work);
      for (int repeat = 0; repeat < 7; ++repeat) best = std::min(best, milliseconds_of(work));
      return best;
    };
    // Each thread's share is beyond its own caches, as a layer's tensors mostly are.
    constexpr std::int64_t kSide = 384, kCopyBytes = 2 << 20;
    const Bytes from(threads * kCopyBytes), to(threads * kCopyBytes);
    const double copy_ms = best_ms([&] {
      parallel_for(threads * kCopyBytes, 1, [&](std::int64_t begin, std::int64_t end) {
        std::copy(from.data() + begin, from.data() + end, to.data() + begin);
      });
    });
    const onednn::Matrix zeros{reinterpret_cast<const float*>(from.data()), kSide};
    const double product_ms = best_ms([&] {
      onednn::multiply(zeros, zeros, {threads * kSide, kSide, kSide}, 1, reinterpret_cast<float*>(to.data()),
                       kSide);
    });
    const double tera = 2.0 * threads * kSide * kSide * kSide / product_ms / 1e9;
    return {fmt::format("{} thread{} of this CPU", threads, threads == 1 ? "" : "s"),
            2.0 * threads * kCopyBytes / copy_ms / 1e6,
            0,
            {{"fp32", tera}, {"fp16", tera}, {"int8", tera * (onednn::int8_pairs_saturate() ? 2 : 4)}}};
  }

  ProgramReport report(const StoredProgram& program) const override {
    const Model model(program);
    const Graph& graph = model.program.graph;
    const Schedule& schedule = model.schedules.at(&graph);
    ProgramReport report{.threads = threads_for(program)};
    const ThreadCount scope(report.threads);
    Ints symbols = optimum_values(graph.symbols);
    NanWatch nan_watch;
    Frame frame(model, graph, symbols, &nan_watch);
    for (int i = 0; i < frame.step_count(); ++i) {
      Kernel kernel = frame.describe_step(i);
      report.steps.push_back({schedule.steps[i], std::move(kernel.name), std::move(kernel.precision),
                              std::move(kernel.decisions)});
    }
    for (const NodeId id : schedule.views) {
      const Node& node = graph.node(id);
      report.decisions.insert(report.decisions.end(), node.origin.decisions.begin(),
                              node.origin.decisions.end());
      report.decisions.push_back(view_decision(node));
    }
    for (const auto& entry : model.schedules) {
      report.arena_bytes += entry.second.memory.arena_bytes;
      report.live_bytes += entry.second.memory.live_bytes;
    }
    return report;
  }

  std::unique_ptr<Program> load(StoredProgram stored, const Segment& segment) const override {
    auto program = std::make_unique<CpuProgram>(std::move(stored), segment.arena_bytes);
    const std::size_t layer_count = segment.layers.size();
    if (program->step_count() != layer_count)
      unsupported("engine-incompatible",
                  fmt::format("the engine lists {} layers, but this release would run it as {}", layer_count,
                              program->step_count()),
                  "build the engine again");
    return program;
  }
};

}  // namespace
}  // namespace pumice::cpu

extern "C" [[gnu::visibility("default")]] const pumice::cpu::Module* pumice_cpu_module(const char* version) {
  static const pumice::cpu::CpuModule kModule;
  return std::string_view(version) == PUMICE_MODULE_VERSION ? &kModule : nullptr;
}
