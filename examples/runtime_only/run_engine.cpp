// Runs an engine on inputs that are all ones, and prints its first output. It needs only the runtime.
#include <pumice/engine.h>

#include <algorithm>
#include <cstdio>
#include <exception>

namespace {

void run_on_ones(const char* path) {
  const pumice::Engine engine = pumice::Engine::load(path);
  std::vector<pumice::Tensor> inputs;
  for (const pumice::TensorInfo& input : engine.inputs()) {
    const pumice::Tensor ones(pumice::DataType::Float32, input.shape);
    std::fill_n(ones.elements<float>().begin(), ones.count(), 1.0f);
    inputs.push_back(ones.cast(input.type));
  }
  const pumice::Tensor output = engine.create_context().run(inputs).front().cast(pumice::DataType::Float32);
  for (const float value : output.elements<float>()) std::printf("%.9g\n", value);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fprintf(stderr, "usage: %s ENGINE\n", argv[0]);
    return 2;
  }
  try {
    run_on_ones(argv[1]);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
