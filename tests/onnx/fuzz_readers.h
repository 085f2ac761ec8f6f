// Pumice's readers of files, as the fuzzer and the seeded mutation test call them.
#pragma once

#include <random>
#include <span>
#include <string>
#include <string_view>

namespace pumice::test {

struct FuzzedReader {
  std::string_view name;
  void (*read)(std::string_view contents);
};

/// "onnx", "engine", "npy" and "calibration".
std::span<const FuzzedReader> fuzzed_readers();

/// Whether the reader takes the file. It may refuse it as bad input or as unsupported; all else is thrown on.
bool accepts(const FuzzedReader& reader, std::string_view contents);

/// Changes, drops or repeats one field somewhere in a protobuf message, and keeps the lengths around it
/// right.
std::string mutate_message(std::string_view message, std::mt19937& random);
/// Changes, drops or repeats a few bytes.
std::string mutate_bytes(std::string bytes, std::mt19937& random);

}  // namespace pumice::test
