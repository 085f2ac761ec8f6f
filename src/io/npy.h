// NumPy's .npy files.
#pragma once

#include <string>
#include <string_view>

#include "base/numbers.h"

namespace pumice::io {

struct NpyHeader {
  DataType type = DataType::Float32;
  Ints shape;
  bool big_endian = false, fortran_order = false;
  std::size_t data_offset = 0;
};

/// No header that Pumice reads is longer.
constexpr std::size_t kMaxNpyHeader = 1 << 16;

bool starts_like_npy(std::string_view start);
/// `start` is the file, or its first kMaxNpyHeader bytes. `path` is for messages.
NpyHeader parse_npy_header(std::string_view start, const std::string& path);
/// The elements that follow a header, in row-major order and this machine's byte order.
Tensor decode_npy(const NpyHeader& header, const Bytes& data, const std::string& path);

Tensor parse_npy(const Bytes& file, const std::string& path);
/// NumPy has no bfloat16, so that is written as float32, which holds it exactly.
void write_npy(const std::string& path, const Tensor& tensor);

}  // namespace pumice::io
