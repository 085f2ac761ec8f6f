// What a GPU provides to a Sequence: memory for the tensors that it carries, and pinned memory for the
// others.
#pragma once

#include <memory>

#include "ir/dim.h"
#include "pumice/engine.h"

namespace pumice {

class SequenceBuffers {
 public:
  virtual ~SequenceBuffers() = default;

  virtual void* stream() const = 0;

  /// What the next run takes.
  virtual const Buffer& kept(std::size_t index) const = 0;
  virtual void keep(std::size_t index, const Tensor& tensor) = 0;
  virtual Tensor download(std::size_t index) const = 0;
  /// Sets where a run is to write `next`. What is kept may move to make room.
  virtual void place_next(std::size_t index, Buffer& next, bool is_in_place) = 0;
  /// After a run that has written `next`.
  virtual void advance(std::size_t index, const Buffer& next) = 0;

  /// Its elements are not cleared.
  virtual Tensor pinned(DataType type, const Ints& shape) const = 0;
};

namespace cuda {
std::unique_ptr<SequenceBuffers> sequence_buffers(int gpu, std::size_t carried_count);
}  // namespace cuda

}  // namespace pumice
