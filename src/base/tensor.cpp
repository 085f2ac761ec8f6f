#include "pumice/tensor.h"

#include <cstdlib>
#include <cstring>
#include <limits>

#include "base/errors.h"
#include "base/numbers.h"
#include "base/text.h"

namespace pumice {
namespace {

constexpr std::size_t kHostAlignment = 64;

std::size_t tensor_bytes(DataType type, const Ints& shape) {
  std::int64_t bytes = 0;
  if (__builtin_mul_overflow(element_count(shape), size_of(type), &bytes)) {
    bad_input("size-overflow",
              fmt::format("a {} tensor of {} is too large to address", name_of(type), shape_text(shape)),
              "check the shapes");
  }
  return bytes;
}

}  // namespace

Bytes::Bytes(std::size_t size) : size_(size) {
  // calloc, unlike aligned_alloc and memset, leaves a large allocation untouched until it is used.
  std::size_t space = size + kHostAlignment;
  void* memory = size < std::numeric_limits<std::size_t>::max() / 2 ? std::calloc(space, 1) : nullptr;
  if (memory == nullptr) {
    throw Error(ErrorKind::RunFailed, "out-of-memory",
                fmt::format("the system refused {} of host memory ({} bytes)",
                            bytes_text(static_cast<double>(size)), size),
                "use smaller shapes, or free some memory");
  }
  owner_ = std::shared_ptr<void>(memory, std::free);
  data_ = static_cast<std::byte*>(std::align(kHostAlignment, size, memory, space));
}

Bytes::Bytes(void* data, std::size_t size, std::shared_ptr<void> owner)
    : data_(static_cast<std::byte*>(data)), size_(size), owner_(std::move(owner)) {}

Bytes Bytes::copy_of(const void* data, std::size_t size) {
  Bytes copy(size);
  if (size != 0) std::memcpy(copy.data(), data, size);
  return copy;
}

Bytes Bytes::slice(std::size_t offset, std::size_t size) const {
  ensure(offset <= size_ && size <= size_ - offset, "a slice lies outside its memory");
  return {data_ + offset, size, owner_};
}

Tensor::Tensor(DataType type, std::vector<std::int64_t> shape)
    : type_(type), shape_(std::move(shape)), bytes_(tensor_bytes(type_, shape_)) {}

Tensor::Tensor(DataType type, std::vector<std::int64_t> shape, Bytes bytes)
    : type_(type), shape_(std::move(shape)), bytes_(std::move(bytes)) {
  const std::size_t needed = tensor_bytes(type_, shape_);
  if (bytes_.size() != needed) {
    bad_input("tensor-size",
              fmt::format("a {} tensor of {} takes {} bytes, but it was given {}", name_of(type_),
                          shape_text(shape_), needed, bytes_.size()),
              "check its shape and its element type");
  }
}

Tensor Tensor::clone() const { return {type_, shape_, Bytes::copy_of(bytes_.data(), bytes_.size())}; }

Tensor Tensor::reshaped(std::vector<std::int64_t> shape) const { return {type_, std::move(shape), bytes_}; }

void Tensor::require_element_size(std::size_t size) const {
  if (size != static_cast<std::size_t>(size_of(type_))) {
    bad_input("tensor-type",
              fmt::format("a {} tensor was read as elements of {} bytes", name_of(type_), size),
              "read it as its own type, or cast() it first");
  }
}

}  // namespace pumice
