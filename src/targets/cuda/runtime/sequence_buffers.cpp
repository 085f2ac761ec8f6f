#include "runtime/sequence_buffers.h"

#include <algorithm>

#include "base/errors.h"
#include "base/text.h"
#include "runtime/inputs.h"
#include "targets/cuda/runtime/code.h"
#include "targets/cuda/runtime/pinned_pool.h"

namespace pumice::cuda {
namespace {

Stream stream_on(const Gpu& gpu) {
  const Gpu::Scope scope(gpu);
  return Stream(gpu);
}

class GpuSequenceBuffers final : public SequenceBuffers {
 public:
  GpuSequenceBuffers(const Gpu& gpu, std::size_t carried_count)
      : gpu_(gpu), stream_(stream_on(gpu)), pool_(PinnedPool::of(gpu)), slots_(carried_count) {}

  void* stream() const override { return stream_.handle(); }
  const pumice::Buffer& kept(std::size_t index) const override { return slots_[index].kept; }

  void keep(std::size_t index, const Tensor& tensor) override {
    Slot& slot = slots_[index];
    make_room(slot.current, tensor.bytes().size());
    const Gpu::Scope scope(gpu_);
    stream_.upload(slot.current.memory.address(), tensor.bytes().data(), tensor.bytes().size());
    stream_.wait();
    slot.kept = {slot.current.memory.owner().get(), tensor.type(), tensor.shape()};
  }

  Tensor download(std::size_t index) const override {
    const Slot& slot = slots_[index];
    const Gpu::Scope scope(gpu_);
    Tensor tensor(slot.kept.type, slot.kept.shape);
    stream_.download(tensor.bytes().data(), slot.current.memory.address(), tensor.bytes().size());
    return tensor;
  }

  void place_next(std::size_t index, pumice::Buffer& next, bool is_in_place) override {
    Slot& slot = slots_[index];
    Block& block = is_in_place ? slot.current : slot.spare;
    make_room(block, bytes_of(next), is_in_place ? bytes_of(slot.kept) : 0);
    slot.kept.data = slot.current.memory.owner().get();
    next.data = block.memory.owner().get();
  }

  void advance(std::size_t index, const pumice::Buffer& next) override {
    Slot& slot = slots_[index];
    if (next.data != slot.kept.data) std::swap(slot.current, slot.spare);
    slot.kept = next;
  }

  Tensor pinned(DataType type, const Ints& shape) const override {
    const std::size_t size = bytes_of({nullptr, type, shape});
    if (size == 0) return {type, shape};
    const Gpu::Scope scope(gpu_);
    const std::optional<Bytes> bytes = pool_->lend(size);
    if (!bytes)
      throw Error(
          ErrorKind::RunFailed, "out-of-memory",
          fmt::format("{} more of host memory cannot be pinned", bytes_text(static_cast<double>(size))),
          "copy the outputs of earlier runs that you keep, and drop the originals");
    return {type, shape, *bytes};
  }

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

  /// The first `kept_bytes` of the block stay as they are. Allocating waits for the GPU, so a block that must
  /// grow doubles.
  void make_room(Block& block, std::size_t bytes, std::size_t kept_bytes = 0) const {
    if (bytes <= block.bytes) return;
    const Gpu::Scope scope(gpu_);
    const std::size_t room = std::max(bytes, 2 * block.bytes);
    const Block larger{DeviceMemory(gpu_, room + kReadSlackBytes, "the carried tensors"), room};
    stream_.copy(larger.memory.address(), block.memory.address(), kept_bytes);
    stream_.wait();
    block = larger;
  }

  Gpu gpu_;
  Stream stream_;
  std::shared_ptr<PinnedPool> pool_;
  std::vector<Slot> slots_;
};

}  // namespace

std::unique_ptr<SequenceBuffers> sequence_buffers(int gpu, std::size_t carried_count) {
  return std::make_unique<GpuSequenceBuffers>(Gpu::open(gpu), carried_count);
}

}  // namespace pumice::cuda
