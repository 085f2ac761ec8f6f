#include "targets/nvdla/simulator/simulator.h"

#include <sched.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "base/errors.h"
#include "base/text.h"
#include "targets/nvdla/loadable/schedule.h"
#include "targets/nvdla/simulator/engines.h"

namespace pumice::nvdla {
namespace sim {

/// Beyond this, weights are unpacked for each run instead of once.
constexpr Field kMostKeptWeights = Field{1} << 28;

struct Step {
  Field operation = 0, wire_end = -1;
  /// Null unless they are constant.
  std::shared_ptr<const Kernels> kernels;
};

struct Buffer {
  /// As far as anything touches it.
  Field size = 0;
  bool changes = false;
  /// Shared by all runs, unless it changes.
  Bytes constant;
};

namespace {

Bytes filled_buffer(const Memory& memory, Field size) {
  Bytes bytes(size);
  for (const Content& content : memory.contents) {
    const Field used = std::min<Field>(size - content.offset, content.bytes.size());
    if (used > 0) std::memcpy(bytes.data() + content.offset, content.bytes.data(), used);
  }
  return bytes;
}

[[noreturn]] void refuse(const std::vector<Fault>& faults, const Hardware& hardware) {
  constexpr std::size_t kMostShown = 12;
  std::string cause;
  std::size_t count = 0;
  bool is_hardware_fault = false;
  for (const Fault& fault : faults) {
    if (!fault.is_fatal) continue;
    is_hardware_fault |= fault.kind != FaultKind::Unsimulated;
    if (++count <= kMostShown) cause += fmt::format("\n  [{}] {}", name_of(fault.kind), fault.text);
  }
  if (count > kMostShown) cause += "\n  and more";
  if (!is_hardware_fault)
    unsupported("loadable-fault", "the loadable cannot be simulated:" + cause,
                "compile the network without that");
  bad_input(
      "loadable-fault", fmt::format("the loadable would not run on {}:{}", hardware.name, cause),
      "a loadable does not name its configuration, so check that it was compiled for this one; if it was, "
      "it is damaged or its compiler is at fault");
}

int usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

/// A wire holds its whole cube between the operations at its ends.
struct Wire {
  Bytes bytes;
  Feature feature;

  Wire() = default;
  Wire(const Cube& cube, Field lanes, Field element_bytes) {
    const Field pixel = lanes * element_bytes, surface = cube.height * cube.width * pixel;
    bytes = Bytes(ceil_div(cube.channels, lanes) * surface);
    feature = {bytes.data(), pixel, cube.width * pixel, surface};
  }
};

void run_task(const DlaTask& task, std::vector<Step> steps, const Machine& machine,
              const std::function<void()>& after_each) {
  if (after_each) std::ranges::sort(steps, {}, &Step::operation);
  std::map<Field, Wire> wires;
  const Hardware& hardware = machine.hardware;
  for (const Step& step : steps) {
    const auto source = [&](const Cube& cube) {
      return cube.port == Port::Wire ? wires.at(step.operation).feature : machine.feature(cube);
    };
    const auto& work = task.operations[step.operation].work;
    if (const auto* conv = std::get_if<Conv>(&work)) {
      const Wire& sums = wires[step.wire_end] =
          Wire(conv->dst, hardware.atom_elements(conv->out_precision), 4);
      const auto kernels =
          step.kernels ? step.kernels : std::make_shared<Kernels>(unpack_kernels(*conv, machine));
      run(*conv, *kernels, sums.feature, machine);
    } else if (const auto* sdp = std::get_if<Sdp>(&work)) {
      if (step.wire_end >= 0) {
        Cube whole = sdp->src;
        whole.channels = round_up(whole.channels, hardware.atom_elements(working_precision(*sdp)));
        wires[step.wire_end] =
            Wire(whole, hardware.atom_elements(sdp->dst_precision), element_bytes(sdp->dst_precision));
      }
      run(*sdp, task, source(sdp->src),
          step.wire_end >= 0 ? wires[step.wire_end].feature : machine.feature(sdp->dst), machine);
    } else if (const auto* pdp = std::get_if<Pdp>(&work)) {
      run(*pdp, source(pdp->src), machine);
    } else if (const auto* cdp = std::get_if<Cdp>(&work)) {
      run(*cdp, task.luts[cdp->lut_index], machine);
    } else if (const auto* rubik = std::get_if<Rubik>(&work)) {
      run(*rubik, machine);
    } else {
      run(std::get<Bdma>(work), machine);
    }
    wires.erase(step.operation);
    if (after_each) after_each();
  }
}

}  // namespace
}  // namespace sim

struct Simulator::State {
  Loadable loadable;
  Hardware hardware;
  std::vector<Fault> doubts;
  std::vector<sim::Buffer> buffers;
  /// By task.
  std::vector<std::vector<sim::Step>> steps;

  void plan_buffers() {
    buffers.resize(loadable.memory.size());
    const auto note = [&](const std::vector<Access>& list) {
      for (const Access& access : list) {
        sim::Buffer& buffer = buffers[access.address.memory];
        buffer.size = std::max(buffer.size, access.end());
        buffer.changes |= access.writes;
      }
    };
    for (const Task& task : loadable.tasks) {
      if (const auto* dla = std::get_if<DlaTask>(&task)) {
        for (const Operation& operation : dla->operations) note(accesses(operation, hardware));
      } else {
        for (const HostOperation& operation : std::get<HostTask>(task).operations) note(accesses(operation));
      }
    }
    for (const BoundTensor& input : loadable.inputs) buffers[input.memory].changes = true;
    for (const BoundTensor& output : loadable.outputs)
      note({{.writes = true,
             .address = {output.memory, 0},
             .line_bytes = loadable.memory[output.memory].size}});
    for (std::size_t id = 0; id < buffers.size(); ++id) {
      if (!buffers[id].changes)
        buffers[id].constant = sim::filled_buffer(loadable.memory[id], buffers[id].size);
    }
  }

  void plan_steps() {
    std::vector<std::byte*> memory;
    for (const sim::Buffer& buffer : buffers) memory.push_back(buffer.constant.data());
    // The tiles of a layer share their weights.
    using Key = std::tuple<Address, Address, Field, KernelShape, Precision, Field, Field>;
    std::map<Key, std::shared_ptr<const sim::Kernels>> unpacked;
    Field kept = 0;
    const auto constant_kernels = [&](const Conv& conv) -> std::shared_ptr<const sim::Kernels> {
      if (buffers[conv.weight.address.memory].changes ||
          (conv.compressed && buffers[conv.wmb.address.memory].changes))
        return nullptr;
      auto& kernels =
          unpacked[{conv.weight.address, conv.compressed ? conv.wmb.address : Address{}, conv.weight.size,
                    kernel_shape(conv), conv.out_precision, conv.data_format, conv.post_extension}];
      if (!kernels && kept < sim::kMostKeptWeights) {
        kernels = std::make_shared<sim::Kernels>(sim::unpack_kernels(conv, {hardware, memory}));
        kept += std::ssize(kernels->values);
      }
      return kernels;
    };
    for (const Task& task : loadable.tasks) {
      std::vector<sim::Step>& planned = steps.emplace_back();
      const auto* dla = std::get_if<DlaTask>(&task);
      if (!dla) continue;
      checks::Faults none(hardware);
      const checks::Schedule schedule = checks::find_schedule(none, *dla).value();
      for (const Field i : schedule.order) {
        const auto* conv = std::get_if<Conv>(&dla->operations[i].work);
        planned.push_back({i, schedule.wire_end[i], conv ? constant_kernels(*conv) : nullptr});
      }
    }
  }
};

Simulator::Simulator(Loadable loadable, const Hardware& hardware) {
  std::vector<Fault> faults = check_loadable(loadable, hardware);
  if (std::ranges::any_of(faults, &Fault::is_fatal)) sim::refuse(faults, hardware);
  const auto state = std::make_shared<State>(State{std::move(loadable), hardware, std::move(faults)});
  state->plan_buffers();
  state->plan_steps();
  state_ = state;
}

const Loadable& Simulator::loadable() const { return state_->loadable; }
const std::vector<Fault>& Simulator::doubts() const { return state_->doubts; }

std::vector<Bytes> Simulator::run(std::span<const Bytes> inputs, int threads, const Watch& watch) const {
  const Loadable& loadable = state_->loadable;
  if (inputs.size() > loadable.inputs.size()) {
    bad_input("input-count",
              fmt::format("the loadable takes {} inputs, not {}", loadable.inputs.size(), inputs.size()),
              "give one raw buffer for each input, in the order of their bind ids");
  }
  std::vector<Bytes> buffers;
  std::vector<std::byte*> memory;
  for (const sim::Buffer& buffer : state_->buffers) {
    const Memory& declared = loadable.memory[buffers.size()];
    const Field size = watch ? std::max(buffer.size, declared.size) : buffer.size;
    buffers.push_back(buffer.changes || size > buffer.size ? sim::filled_buffer(declared, size)
                                                           : buffer.constant);
    memory.push_back(buffers.back().data());
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const BoundTensor& tensor = loadable.inputs[i];
    const Field size = loadable.memory[tensor.memory].size;
    if (static_cast<Field>(inputs[i].size()) > round_up(size, kPageBytes)) {
      bad_input("input-size",
                fmt::format("input {}, {}, takes {} bytes, not {}", i, in_quotes(tensor.name), size,
                            inputs[i].size()),
                "give the raw buffer, in the loadable's own precision and layout");
    }
    std::copy_n(inputs[i].data(), std::min(inputs[i].size(), buffers[tensor.memory].size()),
                memory[tensor.memory]);
  }
  const sim::Machine machine{state_->hardware, memory, threads > 0 ? threads : sim::usable_cores()};
  Field done = 0;
  std::function<void()> after_each;
  if (watch) {
    watch(done, buffers);
    after_each = [&] { watch(++done, buffers); };
  }
  for (std::size_t i = 0; i < loadable.tasks.size(); ++i) {
    if (const auto* dla = std::get_if<DlaTask>(&loadable.tasks[i])) {
      sim::run_task(*dla, state_->steps[i], machine, after_each);
    } else {
      for (const HostOperation& operation : std::get<HostTask>(loadable.tasks[i]).operations)
        sim::run(operation, machine);
    }
  }
  std::vector<Bytes> outputs;
  for (const BoundTensor& output : loadable.outputs)
    outputs.push_back(buffers[output.memory].slice(0, loadable.memory[output.memory].size));
  return outputs;
}

}  // namespace pumice::nvdla
