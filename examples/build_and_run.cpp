// The C++ API from end to end: builds an engine, saves it, and serves it from several threads.
//
//   build/example-build-and-run examples/shapes/shapes.onnx shapes.engine
#include <pumice/pumice.h>

#include <cstdio>
#include <future>
#include <vector>

namespace {

/// The engine is shared. A context belongs to one thread.
float first_output_for_zeros(const pumice::Engine& engine) {
  pumice::Context context = engine.create_context();
  std::vector<pumice::Tensor> inputs;
  for (const pumice::TensorInfo& input : engine.inputs()) inputs.emplace_back(input.type, input.shape);
  const pumice::Tensor output = context.run(inputs).front().cast(pumice::DataType::Float32);
  return output.count() == 0 ? 0 : output.elements<float>()[0];
}

void build_and_run(const char* model_path, const char* engine_path) {
  pumice::build_engine(model_path, {.precision = pumice::Precision::Fp16}).save(engine_path);

  const pumice::Engine engine = pumice::open_engine(engine_path);
  std::printf("%zu layers on %s\n", engine.layers().size(), engine.target().c_str());

  std::vector<std::future<float>> results(4);
  for (auto& result : results) result = std::async(std::launch::async, first_output_for_zeros, engine);
  for (auto& result : results) std::printf("first output: %g\n", result.get());
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::fprintf(stderr, "usage: %s MODEL.onnx ENGINE\n", argv[0]);
    return 2;
  }
  try {
    build_and_run(argv[1], argv[2]);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
