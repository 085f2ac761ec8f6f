// The GPU's side of a Sequence: memory for the tensors that it carries, and pinned memory for the others.
#pragma once

#include "pumice/engine.h"
#include "targets/cuda/runtime/code.h"
#include "targets/cuda/runtime/pinned_pool.h"

namespace pumice::cuda {

class SequenceBuffers {
 public:
  SequenceBuffers(const Gpu& gpu, std::size_t carried_count);

  Handle stream() const { return stream_.handle(); }

  /// What the next run takes.
  const pumice::Buffer& kept(std::size_t index) const { return slots_[index].kept; }
  void keep(std::size_t index, const Tensor& tensor);
  Tensor download(std::size_t index) const;
  /// Sets where a run is to write `next`. What is kept may move to make room.
  void place_next(std::size_t index, pumice::Buffer& next, bool is_in_place);
  /// After a run that has written `next`.
  void advance(std::size_t index, const pumice::Buffer& next);

  /// Its elements are not cleared.
  Tensor pinned(DataType type, const Ints& shape) const;
  /// A pinned copy.
  Tensor staged(const Tensor& tensor) const;

 private:
  struct Block {
    DeviceMemory memory;
    std::size_t bytes = 0;
  };
  struct Slot {
    pumice::Buffer kept;
    /// `kept` lies in `current`. A run that does not update it in place writes to `spare`.
    Block current, spare;
  };

  /// The first `kept_bytes` of the block stay as they are.
  void make_room(Block& block, std::size_t bytes, std::size_t kept_bytes = 0) const;

  Gpu gpu_;
  Stream stream_;
  std::shared_ptr<PinnedPool> pool_;
  std::vector<Slot> slots_;
};

}  // namespace pumice::cuda
