// One caller's context, on plain addresses, or sequence of runs.
#include <mutex>

#include "arrays.h"
#include "base/errors.h"
#include "base/numbers.h"
#include "pumice/gpu_memory.h"
#include "pumice/sequence.h"
#include "shared_engine.h"

namespace pumice::python {
namespace {

using Addresses = std::vector<std::uintptr_t>;
/// An address, and the bytes there.
using GivenArena = std::optional<std::pair<std::uintptr_t, std::size_t>>;

void* pointer_at(std::uintptr_t address) { return reinterpret_cast<void*>(address); }

std::vector<Buffer> buffers_at(const Addresses& addresses, std::vector<Ints> shapes,
                               const std::vector<TensorInfo>& infos, const std::string& role) {
  if (addresses.size() != infos.size())
    bad_input(
        role + "-count",
        fmt::format("{} addresses are given for the engine's {} {}s", addresses.size(), infos.size(), role),
        fmt::format("give one for each of engine.{}s, in that order", role));
  std::vector<Buffer> buffers;
  for (std::size_t i = 0; i < infos.size(); ++i)
    buffers.push_back({pointer_at(addresses[i]), infos[i].type, std::move(shapes[i])});
  return buffers;
}

/// Two runs at once would write the same activations.
std::unique_lock<std::mutex> only_user(std::mutex& in_use) {
  std::unique_lock lock(in_use, std::try_to_lock);
  if (!lock)
    bad_input("context-in-use", "the context or the sequence is in the middle of another call",
              "give each thread one of its own");
  return lock;
}

class OwnContext {
 public:
  OwnContext(const SharedEngine& shared, const GivenArena& arena)
      : engine_(shared.engine()),
        context_(arena ? engine_.create_context(pointer_at(arena->first), arena->second)
                       : engine_.create_context()) {}

  nb::dict run(const nb::dict& inputs) {
    const auto lock = only_user(in_use_);
    Loan loan;
    const NamedTensors given = loan.tensors(inputs);
    std::vector<Tensor> outputs;
    {
      const LongCall call;
      outputs = context_.run(in_engine_order(engine_, given));
    }
    return outputs_by_name(engine_, outputs);
  }

  void enqueue(const Addresses& inputs, std::vector<Ints> shapes, const Addresses& outputs,
               std::uintptr_t stream) {
    const auto lock = only_user(in_use_);
    const std::vector<Buffer> written =
        buffers_at(outputs, engine_.output_shapes(shapes), engine_.outputs(), "output");
    const std::vector<Buffer> read = buffers_at(inputs, std::move(shapes), engine_.inputs(), "input");
    const LongCall call;
    context_.enqueue(read, written, pointer_at(stream));
  }

  void wait() {
    const auto lock = only_user(in_use_);
    const nb::gil_scoped_release released;
    context_.wait();
  }

  /// The caller keeps `listener` alive.
  void set_profiler(nb::handle listener) {
    const auto lock = only_user(in_use_);
    if (listener.is_none()) return context_.set_profiler({});
    context_.set_profiler([listener](const Layer& layer, double milliseconds) {
      const nb::gil_scoped_acquire acquired;
      listener(layer.name, milliseconds);
    });
  }

 private:
  Engine engine_;
  Context context_;
  std::mutex in_use_;
};

nb::dict arrays_of(const NamedTensors& tensors) {
  nb::dict arrays;
  for (const auto& [name, tensor] : tensors) arrays[nb::cast(name)] = to_numpy(tensor);
  return arrays;
}

class OwnSequence {
 public:
  explicit OwnSequence(const SharedEngine& shared) : sequence_(shared.engine()) {}

  nb::dict run(const nb::dict& inputs) {
    const auto lock = only_user(in_use_);
    Loan loan;
    const NamedTensors given = loan.tensors(inputs);
    NamedTensors outputs;
    {
      const LongCall call;
      outputs = sequence_.run(given);
    }
    return arrays_of(outputs);
  }

  nb::dict carried() {
    const auto lock = only_user(in_use_);
    return arrays_of(sequence_.carried());
  }

  void reset() {
    const auto lock = only_user(in_use_);
    sequence_.reset();
  }

 private:
  Sequence sequence_;
  std::mutex in_use_;
};

nb::bytes bytes_from_gpu(std::uintptr_t address, std::size_t size, std::uintptr_t stream, int gpu) {
  const Bytes copy(size);
  {
    const nb::gil_scoped_release released;
    copy_from_gpu(copy.data(), pointer_at(address), size, pointer_at(stream), gpu);
  }
  return nb::bytes(copy.data(), size);
}

void bytes_to_gpu(std::uintptr_t address, const nb::bytes& data, std::uintptr_t stream, int gpu) {
  const void* from = data.data();
  const std::size_t size = data.size();
  const nb::gil_scoped_release released;
  copy_to_gpu(pointer_at(address), from, size, pointer_at(stream), gpu);
}

}  // namespace

void bind_context(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<OwnContext>(module, "Context")
      .def(nb::init<const SharedEngine&, const GivenArena&>(), nb::arg(), nb::arg().none())
      .def("run", &OwnContext::run)
      .def("enqueue", &OwnContext::enqueue, "inputs"_a, "shapes"_a, "outputs"_a, "stream"_a = 0)
      .def("wait", &OwnContext::wait)
      .def("set_profiler", &OwnContext::set_profiler, nb::arg().none());
  nb::class_<OwnSequence>(module, "RunSequence")
      .def(nb::init<const SharedEngine&>())
      .def("run", &OwnSequence::run)
      .def("carried", &OwnSequence::carried)
      .def("reset", &OwnSequence::reset);
  module.def("copy_from_gpu", &bytes_from_gpu);
  module.def("copy_to_gpu", &bytes_to_gpu);
}

}  // namespace pumice::python
