// The C++ side of bench/call_overhead.py, which compiles it. It prints the median microseconds of a call.
#include <pumice/engine.h>
#include <pumice/gpu_memory.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>

namespace {

template <class Call, class Rest>
double median_us(int calls, Call call, Rest rest) {
  std::vector<double> times(calls);
  for (double& time : times) {
    const auto start = std::chrono::steady_clock::now();
    call();
    time = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
    rest();
  }
  std::nth_element(times.begin(), times.begin() + calls / 2, times.end());
  return times[calls / 2];
}

void time_calls(const pumice::Engine& engine, int calls) {
  pumice::Context context = engine.create_context();
  std::vector<pumice::Tensor> inputs;
  for (const pumice::TensorInfo& input : engine.inputs()) inputs.emplace_back(input.type, input.shape);
  std::printf("%f\n", median_us(
                          calls, [&] { context.run(inputs); }, [] {}));
  if (engine.device() != pumice::Device::Cuda) return;

  std::vector<std::shared_ptr<void>> memory;
  const auto on_gpu = [&](const std::vector<pumice::Tensor>& tensors) {
    std::vector<pumice::Buffer> buffers;
    for (const pumice::Tensor& tensor : tensors) {
      memory.push_back(pumice::allocate_gpu_memory(tensor.bytes().size()));
      pumice::copy_to_gpu(memory.back().get(), tensor.bytes().data(), tensor.bytes().size());
      buffers.push_back({memory.back().get(), tensor.type(), tensor.shape()});
    }
    return buffers;
  };
  const std::vector<pumice::Buffer> read = on_gpu(inputs), written = on_gpu(context.run(inputs));
  std::printf("%f\n", median_us(
                          calls, [&] { context.enqueue(read, written); }, [&] { context.wait(); }));
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  try {
    time_calls(pumice::Engine::load(argv[1]), std::atoi(argv[2]));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
