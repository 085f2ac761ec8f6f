// NVIDIA's runtime verifies nothing and crashes on a missing field, so every list and string is written, even
// when it is empty.
#include <algorithm>
#include <cstring>
#include <limits>
#include <map>
#include <utility>

#include "base/errors.h"
#include "loadable_generated.h"
#include "targets/nvdla/loadable/records.h"

namespace pumice::nvdla {
namespace format {
namespace {

/// What a blob holds.
enum class List : U8 { None, Network, Links, Ops, Surfaces, Luts };

class FileWriter {
 public:
  explicit FileWriter(const Loadable& loadable) : loadable_(loadable) { builder_.ForceDefaults(true); }

  std::string write() {
    ensure(!loadable_.tasks.empty(), "a loadable has no task");
    for (Field id = 0; id < std::ssize(loadable_.memory); ++id) add_data_memory(id);
    std::vector<flatbuffers::Offset<fb::Submit>> submits;
    for (const Task& task : loadable_.tasks) {
      submits.push_back(fb::CreateSubmit(builder_, task_id(), builder_.CreateVector(std::vector{task_id()})));
      std::visit([&](const auto& kind) { add_task(kind); }, task);
    }
    place_.clear();
    fit("the number of addresses", std::ssize(addresses_), 0, kMaxIds);
    fit("the number of memory entries", std::ssize(memory_), 0, kMaxIds);
    const fb::Version version(0, 7, 0);
    const std::vector<flatbuffers::Offset<fb::Unread>> none;
    builder_.Finish(fb::CreateFileDirect(builder_, &version, &tasks_, &memory_, &addresses_, &none, &blobs_,
                                         &tensors_, &none, &submits),
                    "NVDA");
    return {reinterpret_cast<const char*>(builder_.GetBufferPointer()), builder_.GetSize()};
  }

 private:
  class Record {
   public:
    Record(FileWriter& writer, const Bytes& list, Field offset)
        : writer_(writer), at_(list.data() + offset) {}

    bool is_old() const { return writer_.loadable_.layout == Layout::Old; }

    template <class Stored, class Value>
    void at(Field offset, const Value& value, const char* name) const {
      if constexpr (std::is_same_v<Value, Field>)
        writer_.fit(name, value, std::numeric_limits<Stored>::min(), std::numeric_limits<Stored>::max());
      const auto stored = static_cast<Stored>(value);
      std::memcpy(at_ + offset, &stored, sizeof stored);
    }

    void address(Field slot_at, Field offset_at, Address address) const {
      writer_.fit("a cube's memory", address.memory, 0, std::ssize(writer_.loadable_.memory) - 1);
      writer_.fit("a cube's offset", address.offset, 0, writer_.loadable_.memory[address.memory].size);
      if (offset_at >= 0) at<U32>(offset_at, std::exchange(address.offset, 0), "a cube's offset");
      at<I16>(slot_at, writer_.slot_of(address), "an address slot");
    }

    void refuse(const char* name, Field value, Field least, Field most) const {
      writer_.fit(name, value, least, most);
    }

   private:
    FileWriter& writer_;
    std::byte* at_;
  };

  void fit(const char* name, Field value, Field least, Field most) const {
    if (value >= least && value <= most) return;
    unsupported("loadable-limit",
                fmt::format("{}{} is {}, but a loadable holds {} to {}", place_, name, value, least, most),
                "split the network into smaller parts");
  }

  U16 task_id() const { return tasks_.size(); }

  flatbuffers::Offset<flatbuffers::String> add_blob(const std::string& name, const Bytes& bytes,
                                                    U32 processor, List list) {
    fit("the file's size", static_cast<Field>(builder_.GetSize() + bytes.size()), 0, Field{2000} << 20);
    const U8 minor = loadable_.layout == Layout::Old ? kOldMinorVersion : kCurrentMinorVersion;
    const fb::Version version = processor == kDlaProcessor    ? fb::Version(0, minor, 3)
                                : processor == kHostProcessor ? fb::Version(0, 0, 1)
                                                              : fb::Version(0, 0, 0);
    const auto text = builder_.CreateString(name);
    const auto data = builder_.CreateVector(reinterpret_cast<const U8*>(bytes.data()), bytes.size());
    blobs_.push_back(
        fb::CreateBlob(builder_, text, bytes.size(), processor, static_cast<U32>(list), &version, data));
    return text;
  }

  U16 add_tensor(const BoundTensor& tensor) {
    constexpr U8 kInterleaved = 2, kInAtoms = 3, kImage = 0, kFeature = 2;
    const bool is_image = tensor.pixel_format < kFeatureFormat;
    tensors_.push_back(fb::CreateTensor(
        builder_, builder_.CreateString(tensor.name), tensors_.size(), tensor.memory,
        loadable_.memory[tensor.memory].size, 0, is_image ? kInterleaved : kInAtoms,
        kTensorTypes[static_cast<std::size_t>(tensor.precision)], is_image ? kImage : kFeature,
        tensor.pixel_format, 0, tensor.batch, tensor.channels, tensor.height, tensor.width,
        element_bytes(tensor.precision), tensor.line_stride, tensor.surface_stride));
    return tensors_.size() - 1;
  }

  void add_data_memory(Field id) {
    const Memory& memory = loadable_.memory[id];
    place_ = fmt::format("memory {}: ", id);
    fit("its size", memory.size, 0, UINT32_MAX);
    U16 flags = memory.size == 0 ? 0 : memory.contents.empty() ? kAllocated : kAllocated | kFilled;
    U16 bind_id = 0, tensor = 0;
    for (const auto& [flag, tensors] :
         {std::pair(kInput, &loadable_.inputs), {kOutput, &loadable_.outputs}}) {
      for (std::size_t i = 0; i < tensors->size(); ++i) {
        if ((*tensors)[i].memory != id) continue;
        ensure(flags == kAllocated, "a loadable's input or output is empty, filled or shares its memory");
        flags |= flag;
        bind_id = i;
        tensor = add_tensor((*tensors)[i]);
      }
    }
    std::vector<flatbuffers::Offset<flatbuffers::String>> names;
    std::vector<std::uint64_t> offsets;
    for (const Content& content : memory.contents) {
      fit("the offset of a content", content.offset, 0,
          memory.size - static_cast<Field>(content.bytes.size()));
      names.push_back(add_blob(fmt::format("tb-{}", blobs_.size()), content.bytes, 0, List::None));
      offsets.push_back(content.offset);
    }
    memory_.push_back(fb::CreateMemoryDirect(builder_, id, memory.is_sram, flags, memory.size, kPageBytes,
                                             &names, &offsets, bind_id, tensor));
  }

  U16 add_address(Address address, Field memory_size) {
    addresses_.push_back(fb::CreateAddress(builder_, addresses_.size(), address.memory, address.offset,
                                           memory_size - address.offset));
    return addresses_.size() - 1;
  }

  Field slot_of(Address address) {
    const auto [found, is_new] = slots_.emplace(address, std::ssize(task_addresses_));
    if (is_new) task_addresses_.push_back(add_address(address, loadable_.memory[address.memory].size));
    return found->second;
  }

  /// In a memory of its own. The runtime reloads, before each run, the blobs with "dep_graph" in their names.
  Field add_list(const char* name, const Bytes& bytes, U32 processor, List list) {
    if (bytes.size() == 0) return -1;
    const std::vector names{add_blob(fmt::format("task-{}-{}", task_id(), name), bytes, processor, list)};
    const std::vector<std::uint64_t> offsets{0};
    const Field id = std::ssize(memory_), slot = list == List::Network ? 0 : std::ssize(task_addresses_);
    memory_.push_back(fb::CreateMemoryDirect(builder_, id, 0, kAllocated | kFilled, bytes.size(), kPageBytes,
                                             &names, &offsets));
    if (slot > 0) task_addresses_.emplace_back();
    task_addresses_[slot] = add_address({id, 0}, static_cast<Field>(bytes.size()));
    return slot;
  }

  void finish_task(auto network, Field network_bytes, U32 processor) {
    place_ = fmt::format("task {}: ", task_id());
    fit("the number of operations", network.operation_count, 0, kMaxIds - 1);
    fit("the number of addresses", std::ssize(task_addresses_), 0, kMaxTaskAddresses);
    const Bytes bytes(network_bytes);
    Record record(*this, bytes, 0);
    describe(record, network);
    add_list("addr0", bytes, processor, List::Network);
    const std::vector<U16> none;
    constexpr I16 kAnyCore = -1;
    tasks_.push_back(
        fb::CreateTaskDirect(builder_, task_id(), processor, kAnyCore, &task_addresses_, &none, &none));
    task_addresses_.resize(1);
    slots_.clear();
  }

  void add_task(const DlaTask& task) {
    const Field count = std::ssize(task.operations), lut_count = std::ssize(task.luts);
    const Bytes links(count * kLinksBytes), ops(count * kOpBytes), surfaces(count * kSurfaceBytes),
        luts(lut_count * kLutBytes);
    for (Field i = 0; i < count; ++i) {
      place_ = fmt::format("task {}, operation {}: ", task_id(), i);
      Record link(*this, links, i * kLinksBytes), op(*this, ops, i * kOpBytes),
          surface(*this, surfaces, i * kSurfaceBytes);
      Operation operation = task.operations[i];
      link.at<I16>(0, i, "its index");
      link.at<U8>(3, operation.engine(), "op_type");
      describe_links(link, operation);
      std::visit([&](auto& work) { describe(op, surface, work); }, operation.work);
    }
    for (Field i = 0; i < lut_count; ++i) {
      place_ = fmt::format("task {}, LUT {}: ", task_id(), i);
      Record record(*this, luts, i * kLutBytes);
      Lut lut = task.luts[i];
      describe(record, lut);
    }
    finish_task(Network{.ops = add_list("op_list", ops, kDlaProcessor, List::Ops),
                        .surfaces = add_list("surf_list", surfaces, kDlaProcessor, List::Surfaces),
                        .links = add_list("dep_graph", links, kDlaProcessor, List::Links),
                        .luts = add_list("lut_list", luts, kDlaProcessor, List::Luts),
                        .heads = task.heads,
                        .operation_count = count,
                        .lut_count = lut_count,
                        .address_count = std::ssize(task_addresses_)},
                kNetworkBytes, kDlaProcessor);
  }

  void add_task(const HostTask& task) {
    const Field count = std::ssize(task.operations), op_bytes = host_op_bytes(loadable_.layout);
    const Bytes ops(count * op_bytes), buffers(count * kHostBuffersBytes);
    for (Field i = 0; i < count; ++i) {
      place_ = fmt::format("task {}, operation {}: ", task_id(), i);
      Record op(*this, ops, i * op_bytes), pair(*this, buffers, i * kHostBuffersBytes);
      HostOperation operation = task.operations[i];
      describe(op, pair, operation);
    }
    finish_task(HostNetwork{.ops = add_list("op_list", ops, kHostProcessor, List::Ops),
                            .buffers = add_list("op_buf_list", buffers, kHostProcessor, List::Surfaces),
                            .operation_count = count},
                kHostNetworkBytes, kHostProcessor);
  }

  const Loadable& loadable_;
  std::string place_;
  flatbuffers::FlatBufferBuilder builder_;
  std::vector<flatbuffers::Offset<fb::Task>> tasks_;
  std::vector<flatbuffers::Offset<fb::Memory>> memory_;
  std::vector<flatbuffers::Offset<fb::Address>> addresses_;
  std::vector<flatbuffers::Offset<fb::Blob>> blobs_;
  std::vector<flatbuffers::Offset<fb::Tensor>> tensors_;
  /// Of the task that is being written. Slot 0 waits for its network descriptor.
  std::vector<U16> task_addresses_{0};
  std::map<Address, Field> slots_;
};

}  // namespace
}  // namespace format

std::string write_loadable(const Loadable& loadable) { return format::FileWriter(loadable).write(); }

}  // namespace pumice::nvdla
