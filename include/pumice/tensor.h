#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>
#if __cplusplus >= 202002L
#include <span>
#endif

namespace pumice {

/// Numbered as in ONNX. A Bool is one byte, 0 or 1.
enum class DataType : std::uint8_t {
  Float32 = 1,
  UInt8 = 2,
  Int8 = 3,
  UInt16 = 4,
  Int16 = 5,
  Int32 = 6,
  Int64 = 7,
  Bool = 9,
  Float16 = 10,
  Float64 = 11,
  UInt32 = 12,
  UInt64 = 13,
  BFloat16 = 16,
  /// ONNX's FLOAT8E4M3FN. Only tensors inside a model have it.
  Float8 = 17,
};

/// Bytes in one element.
int size_of(DataType type);
/// As NumPy spells it: "float32", "uint8", "bool".
std::string_view name_of(DataType type);

/// A piece of host memory. Copies share it.
class Bytes {
 public:
  Bytes() = default;
  /// Zeroed, and aligned to 64 bytes.
  explicit Bytes(std::size_t size);
  /// Memory that `owner` keeps alive. With no owner, the caller does.
  Bytes(void* data, std::size_t size, std::shared_ptr<void> owner);
  static Bytes copy_of(const void* data, std::size_t size);

  std::byte* data() const { return data_; }
  std::size_t size() const { return size_; }
  std::string_view text() const { return {reinterpret_cast<const char*>(data_), size_}; }
  Bytes slice(std::size_t offset, std::size_t size) const;

 private:
  std::byte* data_ = nullptr;
  std::size_t size_ = 0;
  std::shared_ptr<void> owner_;
};

#if __cplusplus >= 202002L
template <class T>
using Span = std::span<T>;
#else
/// The part of std::span that a program needs to reach a tensor's elements in C++17.
template <class T>
class Span {
 public:
  Span(T* data, std::size_t size) : data_(data), size_(size) {}

  T* data() const { return data_; }
  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* begin() const { return data_; }
  T* end() const { return data_ + size_; }
  T& operator[](std::size_t index) const { return data_[index]; }

 private:
  T* data_;
  std::size_t size_;
};
#endif

/// A dense, row-major array in host memory. Copies share their elements.
class Tensor {
 public:
  Tensor() = default;
  /// Filled with zeros.
  Tensor(DataType type, std::vector<std::int64_t> shape);
  /// Over `bytes`, whose size must be the tensor's.
  Tensor(DataType type, std::vector<std::int64_t> shape, Bytes bytes);

  DataType type() const { return type_; }
  const std::vector<std::int64_t>& shape() const { return shape_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  std::int64_t count() const { return static_cast<std::int64_t>(bytes_.size()) / size_of(type_); }
  const Bytes& bytes() const { return bytes_; }

  /// T must have the size of an element. 16-bit floats are read as std::uint16_t.
  template <class T>
  Span<T> elements() const {
    require_element_size(sizeof(T));
    return {reinterpret_cast<T*>(bytes_.data()), bytes_.size() / sizeof(T)};
  }

  Tensor clone() const;
  /// Shares the elements.
  Tensor reshaped(std::vector<std::int64_t> shape) const;
  /// Converts as ONNX's Cast does. Shares the elements if the type is already right.
  Tensor cast(DataType type) const;

 private:
  void require_element_size(std::size_t size) const;

  DataType type_ = DataType::Float32;
  std::vector<std::int64_t> shape_{0};
  Bytes bytes_;
};

}  // namespace pumice
