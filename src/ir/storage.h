// Questions about how values are stored.
#pragma once

#include "ir/type.h"

namespace pumice {

inline bool same_storage(const Type& a, const Type& b) {
  return a.element == b.element && a.quantization == b.quantization;
}

/// It is quantized with a scale for each index along an axis.
inline bool has_channel_scales(const Type& type) {
  return type.quantization && type.quantization->scales.size() != 1;
}

/// `shape`, stored as `storage` is.
inline Type stored_like(const Type& storage, Shape shape) {
  return {storage.element, std::move(shape), storage.quantization};
}

/// Storing a computed result as `type` changes it.
inline bool is_lossy(const Type& type) { return type.element != type.computed_as(); }

}  // namespace pumice
