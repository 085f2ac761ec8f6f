// libFuzzer's entry points. --reader=NAME chooses one of fuzzed_readers(); scripts/fuzz runs each.
#include <cstdint>
#include <cstdio>
#include <cstdlib>

#include "onnx/fuzz_readers.h"

namespace {

const pumice::test::FuzzedReader* chosen_reader = nullptr;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-non-const-parameter): libFuzzer declares these.
extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t max_size);

extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) {
  for (const char* argument : std::span(*arguments, *count)) {
    for (const pumice::test::FuzzedReader& reader : pumice::test::fuzzed_readers()) {
      if (argument == "--reader=" + std::string(reader.name)) chosen_reader = &reader;
    }
  }
  if (chosen_reader != nullptr) return 0;
  std::fputs("give --reader=onnx, engine, npy or calibration\n", stderr);
  std::_Exit(2);
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  pumice::test::accepts(*chosen_reader, {reinterpret_cast<const char*>(data), size});
  return 0;
}

/// Most changes to a model's bytes stop at protobuf's parser, so most of these keep its structure whole.
extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t max_size,
                                               unsigned seed) {
  if (chosen_reader->name != "onnx" || seed % 4 == 0) return LLVMFuzzerMutate(data, size, max_size);
  std::mt19937 random(seed);
  const std::string changed =
      pumice::test::mutate_message({reinterpret_cast<const char*>(data), size}, random);
  return changed.size() > max_size ? size : changed.copy(reinterpret_cast<char*>(data), max_size);
}
// NOLINTEND(readability-identifier-naming, readability-non-const-parameter)
