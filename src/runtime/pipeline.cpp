#include "pumice/pipeline.h"

#include <condition_variable>
#include <cstring>
#include <deque>
#include <thread>

#include "base/errors.h"
#include "base/text.h"
#include "runtime/engine_state.h"
#include "runtime/inputs.h"

namespace pumice {
namespace {

constexpr int kMostRunsInFlight = 256;

void check_depth(std::int64_t depth) {
  if (depth < 1 || depth > kMostRunsInFlight)
    bad_input("usage", fmt::format("{} runs cannot be in flight", depth),
              fmt::format("ask for 1 to {}", kMostRunsInFlight));
}

std::vector<Context> contexts_for_depth(const Engine& engine, int depth) {
  check_depth(depth);
  std::vector<Context> contexts;
  for (int i = 0; i < depth; ++i) contexts.push_back(engine.create_context());
  return contexts;
}

Tensor pinned_like(const Tensor& plain, const std::string& name, int gpu) {
  const std::size_t size = plain.bytes().size();
  const std::optional<Bytes> bytes = cuda::allocate_pinned(gpu, size);
  if (!bytes)
    throw Error(ErrorKind::RunFailed, "out-of-memory",
                fmt::format("the driver refused to pin {} for the input {}",
                            bytes_text(static_cast<double>(size)), in_quotes(name)),
                "keep fewer input buffers, or give run() ordinary memory");
  std::memset(bytes->data(), 0, size);
  return {plain.type(), plain.shape(), *bytes};
}

}  // namespace

std::vector<Tensor> input_buffers(const Engine& engine, const std::vector<Ints>& shapes) {
  const EngineState& state = engine.state();
  if (!shapes.empty())
    bind_shapes(engine.profile(static_cast<int>(state.profile_for(shapes))).state().plan(), shapes);
  std::vector<Tensor> buffers;
  for (const TensorInfo& input : engine.inputs()) {
    const Tensor plain(input.type, shapes.empty() ? input.shape : shapes[buffers.size()]);
    buffers.push_back(
        engine.device() == Device::Cuda ? pinned_like(plain, input.name, state.run_options().gpu) : plain);
  }
  return buffers;
}

class Pipeline::Workers {
 public:
  using Run = std::packaged_task<std::vector<Tensor>(Context&)>;

  explicit Workers(std::vector<Context> contexts) : contexts_(std::move(contexts)) {
    for (Context& context : contexts_)
      threads_.emplace_back([this, &context](const std::stop_token& stop) { serve(context, stop); });
  }

  void add(Run run) {
    std::unique_lock lock(mutex_);
    has_room_.wait(lock, [&] { return in_flight_ < contexts_.size(); });
    ++in_flight_;
    waiting_.push_back(std::move(run));
    has_work_.notify_one();
  }

 private:
  /// It stops only when no run is waiting.
  void serve(Context& context, const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (has_work_.wait(lock, stop, [&] { return !waiting_.empty(); })) {
      Run run = std::move(waiting_.front());
      waiting_.pop_front();
      lock.unlock();
      run(context);
      lock.lock();
      --in_flight_;
      has_room_.notify_one();
    }
  }

  std::vector<Context> contexts_;
  std::mutex mutex_;
  std::condition_variable has_room_;
  std::condition_variable_any has_work_;
  std::deque<Run> waiting_;
  std::size_t in_flight_ = 0;
  /// They come last, so that they have ended before the rest goes.
  std::vector<std::jthread> threads_;
};

Pipeline::Pipeline(const Engine& engine, int depth) : Pipeline(contexts_for_depth(engine, depth)) {}

Pipeline::Pipeline(std::vector<Context> contexts) {
  check_depth(std::ssize(contexts));
  workers_ = std::make_unique<Workers>(std::move(contexts));
}

Pipeline::Pipeline(Pipeline&&) noexcept = default;
Pipeline& Pipeline::operator=(Pipeline&&) noexcept = default;
Pipeline::~Pipeline() = default;

std::future<std::vector<Tensor>> Pipeline::submit(std::vector<Tensor> inputs) {
  Workers::Run run([given = std::move(inputs)](Context& context) { return context.run(given); });
  std::future<std::vector<Tensor>> result = run.get_future();
  workers_->add(std::move(run));
  return result;
}

}  // namespace pumice
