// libFuzzer's entry points for NVDLA loadables: the reader, the checker and the simulator.
#include <cstdint>

#include "nvdla/hand_built.h"

// NOLINTBEGIN(readability-identifier-naming, readability-non-const-parameter): libFuzzer declares these.
extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t max_size);

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  pumice::nvdla::samples::run_if_valid({reinterpret_cast<const char*>(data), size});
  return 0;
}

/// It makes its own seeds. Most changes keep the length, since a FlatBuffer is full of offsets.
extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t max_size,
                                               unsigned seed) {
  namespace nvdla = pumice::nvdla;
  if (size < 64 || seed % 64 == 0) {
    nvdla::Loadable loadable =
        (seed % 7 == 0 ? nvdla::samples::random_image_sample : nvdla::samples::random_sample)(
            nvdla::all_hardware()[seed % 3], seed)
            .loadable;
    if (seed % 5 == 0) loadable.layout = nvdla::Layout::Old;
    return write_loadable(loadable).copy(reinterpret_cast<char*>(data), max_size);
  }
  if (seed % 8 == 0) return LLVMFuzzerMutate(data, size, max_size);
  constexpr std::size_t kWindow = 8;
  std::size_t at = seed / 64 % (size - kWindow);
  while (at < size - kWindow && data[at + kWindow / 2] == 0) ++at;
  LLVMFuzzerMutate(data + at, kWindow, kWindow);
  return size;
}
// NOLINTEND(readability-identifier-naming, readability-non-const-parameter)
