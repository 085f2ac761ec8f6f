#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace pumice::onnx {

/// Takes one of protobuf's numbers off the front of `bytes`. Nothing if it is cut short or too long.
inline std::optional<std::uint64_t> take_varint(std::string_view& bytes) {
  std::uint64_t number = 0;
  for (int shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const auto byte = static_cast<std::uint8_t>(bytes.front());
    bytes.remove_prefix(1);
    number |= std::uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return number;
  }
  return std::nullopt;
}

}  // namespace pumice::onnx
