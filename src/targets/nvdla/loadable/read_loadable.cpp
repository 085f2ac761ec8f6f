#include <algorithm>
#include <cstring>
#include <map>
#include <utility>

#include "base/errors.h"
#include "base/text.h"
#include "loadable_generated.h"
#include "targets/nvdla/loadable/records.h"

namespace pumice::nvdla {
namespace format {
namespace {

/// Far beyond any real network. They keep a small file from asking for much.
constexpr Field kMaxOperations = 1 << 18, kMaxContents = 1 << 20, kMaxListContents = 64;
constexpr std::uint64_t kMaxMemoryBytes = UINT32_MAX;

class FileReader {
 public:
  FileReader(std::string_view file, std::string_view name)
      : name_(name.empty() ? "the loadable" : "the loadable " + in_quotes(name)),
        bytes_(Bytes::copy_of(file.data(), file.size())) {}

  Loadable read() {
    open();
    read_memory();
    read_tensors(kInput, "input", loadable_.inputs);
    read_tensors(kOutput, "output", loadable_.outputs);
    loadable_.layout = find_layout();
    for (const fb::Submit* submit : *file_->submits()) {
      if (!submit->tasks()) damaged("a submit entry has no list of tasks");
      for (const Field id : *submit->tasks()) read_task(id);
    }
    // What is left held only descriptors. The others keep their numbers.
    for (std::size_t id = 0; id < is_used_.size(); ++id) {
      if (!is_used_[id]) loadable_.memory[id] = {};
    }
    while (!loadable_.memory.empty() && !is_used_[loadable_.memory.size() - 1]) loadable_.memory.pop_back();
    return std::move(loadable_);
  }

 private:
  class Record {
   public:
    Record(FileReader& reader, const Bytes& list, Field offset)
        : reader_(reader), at_(list.data() + offset) {}

    bool is_old() const { return reader_.loadable_.layout == Layout::Old; }

    template <class Stored, class Value>
    void at(Field offset, Value& value, const char* name) const {
      Stored stored;
      std::memcpy(&stored, at_ + offset, sizeof stored);
      if constexpr (std::is_enum_v<Value> || std::is_same_v<Value, bool>) {
        const auto most = static_cast<Field>(last(Value{}));
        if (stored > most) refuse(name, stored, 0, most);
      }
      value = static_cast<Value>(stored);  // NOLINT(bugprone-signed-char-misuse): it is a number.
    }

    void address(Field slot_at, Field offset_at, Address& address) const {
      Field slot = 0, offset = 0;
      at<I16>(slot_at, slot, "");
      if (offset_at >= 0) at<U32>(offset_at, offset, "");
      address = reader_.resolve(slot);
      address.offset += offset;
      reader_.is_used_[address.memory] = true;
    }

    [[noreturn]] void refuse(const char* name, Field value, Field least, Field most) const {
      reader_.damaged("{} is {}, outside {} to {}", name, value, least, most);
    }

   private:
    FileReader& reader_;
    const std::byte* at_;
  };

  template <class... Facts>
  [[noreturn]] void damaged(fmt::format_string<const Facts&...> text, const Facts&... facts) const {
    bad_input("loadable-damaged",
              fmt::format("{} is damaged: {}{}", name_, place_, fmt::format(text, facts...)),
              "copy it again, or write it again with `pumice build --loadable-dir`");
  }

  template <class Entry>
  void check_ids(const flatbuffers::Vector<flatbuffers::Offset<Entry>>& list, const char* what) const {
    if (list.size() > kMaxIds) damaged("it has {} {} entries, and ids end at {}", list.size(), what, kMaxIds);
    for (std::size_t i = 0; i < list.size(); ++i) {
      if (list[i]->id() != i) damaged("{} entry {} has the id {}", what, i, list[i]->id());
    }
  }

  void open() {
    const auto* data = reinterpret_cast<const std::uint8_t*>(bytes_.data());
    const auto verifies = [&] {
      // NVIDIA's older files have 64-bit numbers on 4-byte boundaries.
      constexpr bool kChecksAlignment = false;
      flatbuffers::Verifier verifier(data, bytes_.size(), 64, 1'000'000, kChecksAlignment);
      return fb::VerifyFileBuffer(verifier);
    };
    if (bytes_.size() < 8 || bytes_.size() >= FLATBUFFERS_MAX_BUFFER_SIZE || !verifies()) {
      bad_input("loadable-damaged",
                fmt::format("{} ({}) is cut short, damaged or not an NVDLA loadable", name_,
                            bytes_text(static_cast<double>(bytes_.size()))),
                "give a .nvdla file from `pumice build --loadable-dir` or from the open NVDLA's compiler; a "
                "Jetson's loadables are in another, closed format");
    }
    file_ = fb::GetFile(data);
    const fb::File& file = *file_;
    if (!file.version() || !file.tasks() || !file.memory() || !file.addresses() || !file.blobs() ||
        !file.tensors() || !file.submits() || !file.events())
      damaged("its version or one of its lists is missing");
    if (file.tasks()->size() == 0 || file.submits()->size() == 0) damaged("it has no task to run");
    check_ids(*file.tasks(), "task");
    check_ids(*file.memory(), "memory");
    check_ids(*file.addresses(), "address");
    check_ids(*file.tensors(), "tensor");
    for (const fb::Blob* blob : *file.blobs()) {
      if (!blob->name() || !blob->version() || !blob->data())
        damaged("a blob lacks its name, version or data");
      if (blob->size() > blob->data()->size()) {
        damaged("blob {} should have {} bytes, but has {}", in_quotes(blob->name()->string_view()),
                blob->size(), blob->data()->size());
      }
      blobs_[blob->name()->string_view()] = blob;
    }
  }

  void read_memory() {
    Field contents = 0;
    for (const fb::Memory* entry : *file_->memory()) {
      place_ = fmt::format("memory {}: ", entry->id());
      if (entry->size() > kMaxMemoryBytes) damaged("its size is {}, beyond a 32-bit offset", entry->size());
      if (entry->domain() > 1) damaged("its domain is {}, not 0 or 1", entry->domain());
      Memory& memory = loadable_.memory.emplace_back();
      memory.size = static_cast<Field>(entry->size());
      memory.is_sram = entry->domain() == 1;
      if ((entry->flags() & (kAllocated | kFilled | kInput | kOutput)) != (kAllocated | kFilled)) continue;
      if (!entry->blobs() || !entry->blob_offsets() ||
          entry->blobs()->size() != entry->blob_offsets()->size())
        damaged("its contents and their offsets do not pair up");
      for (std::size_t i = 0; i < entry->blobs()->size(); ++i) {
        const std::string_view name = entry->blobs()->Get(i)->string_view();
        const auto found = blobs_.find(name);
        if (found == blobs_.end()) damaged("there is no blob {}", in_quotes(name));
        const std::uint64_t offset = entry->blob_offsets()->Get(i), size = found->second->size();
        if (offset > entry->size() || size > entry->size() - offset)
          damaged("blob {} has {} bytes, at {} of {}", in_quotes(name), size, offset, entry->size());
        if (++contents > kMaxContents) damaged("there are more than {} contents", kMaxContents);
        const auto* start = reinterpret_cast<const std::byte*>(found->second->data()->data());
        memory.contents.push_back({static_cast<Field>(offset), bytes_.slice(start - bytes_.data(), size)});
      }
    }
    is_used_.resize(loadable_.memory.size());
  }

  void read_tensors(U16 flag, const char* role, std::vector<BoundTensor>& tensors) {
    std::map<Field, const fb::Memory*> bound;
    for (const fb::Memory* entry : *file_->memory()) {
      place_ = fmt::format("memory {}: ", entry->id());
      if ((entry->flags() & flag) && !bound.emplace(entry->bind_id(), entry).second)
        damaged("another {} has its bind id, {}", role, entry->bind_id());
    }
    for (const auto& [bind_id, entry] : bound) {
      place_ = fmt::format("{} {}: ", role, tensors.size());
      if (bind_id != std::ssize(tensors)) damaged("it is missing, though there is an {} {}", role, bind_id);
      if (entry->tensor() >= file_->tensors()->size()) damaged("there is no tensor {}", entry->tensor());
      const fb::Tensor& tensor = *file_->tensors()->Get(entry->tensor());
      const auto* type = std::ranges::find(kTensorTypes, tensor.element_type());
      if (!tensor.name()) damaged("it has no name");
      if (type == kTensorTypes.end()) damaged("its data type is {}, outside 2 to 4", tensor.element_type());
      if (tensor.size() > kMaxMemoryBytes || entry->size() > tensor.size() + kPageBytes)
        damaged("its tensor has {} bytes, but its memory has {}", tensor.size(), entry->size());
      is_used_[entry->id()] = true;
      tensors.push_back({tensor.name()->str(), entry->id(),
                         static_cast<Precision>(type - kTensorTypes.begin()), tensor.n(), tensor.c(),
                         tensor.h(), tensor.w(), tensor.line_stride(), tensor.surface_stride(),
                         tensor.pixel_format()});
    }
    place_.clear();
  }

  void enter_task(Field id) {
    place_ = fmt::format("task {}: ", id);
    if (id >= file_->tasks()->size()) damaged("it is submitted, but there is no such task");
    task_ = file_->tasks()->Get(id);
    if (task_->processor() != kDlaProcessor && task_->processor() != kHostProcessor)
      damaged("its interface is {}, not 1 (DLA) or 2 (host)", task_->processor());
    if (!task_->addresses() || task_->addresses()->size() > kMaxTaskAddresses)
      damaged("its address list is missing, or longer than {}", kMaxTaskAddresses);
  }

  Address resolve(Field slot) const {
    const Field slots = task_->addresses()->size();
    if (slot < 0 || slot >= slots) damaged("it uses address slot {}, of {}", slot, slots);
    const Field id = task_->addresses()->Get(slot);
    if (id >= file_->addresses()->size()) damaged("there is no address {}", id);
    const fb::Address& address = *file_->addresses()->Get(id);
    if (address.memory() >= file_->memory()->size()) damaged("there is no memory {}", address.memory());
    const fb::Memory& memory = *file_->memory()->Get(address.memory());
    if (!(memory.flags() & (kAllocated | kInput | kOutput)))
      damaged("memory {} is not allocated", memory.id());
    if (address.offset() > memory.size())
      damaged("address {} is at {} in a memory of {} bytes", id, address.offset(), memory.size());
    return {address.memory(), static_cast<Field>(address.offset())};
  }

  Bytes list(Field slot, Field count, Field record_bytes, const char* what) const {
    const Address address = resolve(slot);
    const Memory& memory = loadable_.memory[address.memory];
    const Field size = count * record_bytes;
    // The Linux driver ignores the offset of a list.
    if (address.offset != 0 || memory.contents.empty() || std::ssize(memory.contents) > kMaxListContents)
      damaged("its {} is not in a filled memory of its own", what);
    if (size > memory.size) damaged("its {} needs {} bytes, but has {}", what, size, memory.size);
    Bytes bytes(size);
    for (const Content& content : memory.contents) {
      const Field used = std::min<Field>(size - content.offset, content.bytes.size());
      if (used > 0) std::memcpy(bytes.data() + content.offset, content.bytes.data(), used);
    }
    return bytes;
  }

  template <class Description>
  Description network(Field bytes) {
    Description network;
    const Bytes first = list(0, 1, bytes, "network descriptor");
    Record record(*this, first, 0);
    describe(record, network);
    return network;
  }

  Layout find_layout() {
    for (const fb::Task* task : *file_->tasks()) {
      enter_task(task->id());
      if (task->processor() != kDlaProcessor) continue;
      network<Network>(kNetworkBytes);
      const fb::Memory& memory = *file_->memory()->Get(resolve(0).memory);
      const fb::Version& version = *blobs_.at(memory.blobs()->Get(0)->string_view())->version();
      const bool is_old = version.major_number() == 0 && version.minor_number() > 0 &&
                          version.minor_number() < kCurrentMinorVersion;
      return is_old ? Layout::Old : Layout::Current;
    }
    // A host task's blobs have one version in both layouts.
    const auto host = network<HostNetwork>(kHostNetworkBytes);
    const Field size = loadable_.memory[resolve(host.ops).memory].size;
    return size == host.operation_count * host_op_bytes(Layout::Old) ? Layout::Old : Layout::Current;
  }

  void read_task(Field id) {
    enter_task(id);
    count_operations(1);
    if (std::ssize(loadable_.tasks) == kMaxIds) damaged("more than {} tasks are submitted", kMaxIds);
    // The runtime hands over every address, whether or not an operation uses it.
    for (Field slot = 0; slot < task_->addresses()->size(); ++slot) resolve(slot);
    if (task_->processor() == kDlaProcessor) {
      loadable_.tasks.emplace_back(read_dla_task());
    } else {
      loadable_.tasks.emplace_back(read_host_task());
    }
  }

  void count_operations(Field count) {
    operations_ += count;
    if (count > kMaxIds || operations_ > kMaxOperations) damaged("it has too many operations");
  }

  DlaTask read_dla_task() {
    const auto header = network<Network>(kNetworkBytes);
    const Field count = header.operation_count;
    if (count == 0) return {};
    if (header.rois != 1 || header.dynamic_roi) {
      unsupported("loadable-roi", fmt::format("{} runs over {} regions of interest", name_, header.rois),
                  "only one fixed region is simulated: compile the network without regions");
    }
    count_operations(count + header.lut_count);
    const Bytes links = list(header.links, count, kLinksBytes, "dependency graph"),
                ops = list(header.ops, count, kOpBytes, "operation list"),
                surfaces = list(header.surfaces, count, kSurfaceBytes, "surface list"),
                luts =
                    header.lut_count ? list(header.luts, header.lut_count, kLutBytes, "LUT list") : Bytes();
    DlaTask task{.heads = header.heads};
    for (Field i = 0; i < count; ++i) {
      place_ = fmt::format("task {}, operation {}: ", task_->id(), i);
      Record link(*this, links, i * kLinksBytes), op(*this, ops, i * kOpBytes),
          surface(*this, surfaces, i * kSurfaceBytes);
      Engine engine{};
      field<U8>(link, 3, engine, "op_type");
      Operation& operation = task.operations.emplace_back();
      operation.work = blank_work(engine);
      describe_links(link, operation);
      std::visit([&](auto& work) { describe(op, surface, work); }, operation.work);
    }
    for (Field i = 0; i < header.lut_count; ++i) {
      place_ = fmt::format("task {}, LUT {}: ", task_->id(), i);
      Record record(*this, luts, i * kLutBytes);
      describe(record, task.luts.emplace_back());
    }
    return task;
  }

  static decltype(Operation::work) blank_work(Engine engine) {
    switch (engine) {
      case Engine::Bdma: return Bdma{};
      case Engine::Conv: return Conv{};
      case Engine::Sdp: return Sdp{};
      case Engine::Pdp: return Pdp{};
      case Engine::Cdp: return Cdp{};
      default: return Rubik{};
    }
  }

  HostTask read_host_task() {
    const auto header = network<HostNetwork>(kHostNetworkBytes);
    const Field count = header.operation_count, op_bytes = host_op_bytes(loadable_.layout);
    if (count == 0) return {};
    count_operations(count);
    const Bytes ops = list(header.ops, count, op_bytes, "operation list"),
                buffers = list(header.buffers, count, kHostBuffersBytes, "buffer list");
    HostTask task;
    for (Field i = 0; i < count; ++i) {
      place_ = fmt::format("task {}, operation {}: ", task_->id(), i);
      Record op(*this, ops, i * op_bytes), pair(*this, buffers, i * kHostBuffersBytes);
      describe(op, pair, task.operations.emplace_back());
    }
    return task;
  }

  std::string name_, place_;
  /// The contents of memory are slices of it.
  Bytes bytes_;
  const fb::File* file_ = nullptr;
  const fb::Task* task_ = nullptr;
  std::map<std::string_view, const fb::Blob*> blobs_;
  std::vector<bool> is_used_;
  Field operations_ = 0;
  Loadable loadable_;
};

}  // namespace
}  // namespace format

Loadable read_loadable(std::string_view file, std::string_view name) {
  return format::FileReader(file, name).read();
}

}  // namespace pumice::nvdla
