#include "targets/nvdla/loadable/estimate.h"

#include <algorithm>
#include <cmath>

#include "targets/nvdla/loadable/geometry.h"

namespace pumice::nvdla {
namespace estimates {
namespace {

struct ComputeCycles {
  const Hardware& hardware;

  Field elements(const Cube& cube, Precision precision) const {
    return round_up(cube.channels, hardware.atom_elements(precision)) * cube.height * cube.width;
  }

  Field operator()(const Conv& conv) const {
    const Field group = hardware.group_kernels(conv.out_precision);
    // The array's weights are loaded a kernel a cycle, behind the pixels of the step before.
    const Field pixels = std::max(conv.dst.height * conv.dst.width, std::min(group, conv.dst.channels));
    return pixels * std::ssize(mac_steps(conv, hardware)) * ceil_div(conv.dst.channels, group);
  }
  Field operator()(const Sdp& sdp) const {
    const bool uses_y = sdp.y.enable && hardware.has_y_stage;
    return ceil_div(elements(sdp.src, working_precision(sdp)), uses_y ? hardware.y_rate : hardware.x_rate);
  }
  Field operator()(const Pdp& pdp) const {
    return ceil_div(elements(pdp.src, pdp.precision) * element_bytes(pdp.precision), hardware.pdp_rate);
  }
  Field operator()(const Cdp& cdp) const {
    return ceil_div(elements(cdp.src, cdp.in_precision) * element_bytes(cdp.in_precision), hardware.cdp_rate);
  }
  Field operator()(const Rubik&) const { return 0; }
  Field operator()(const Bdma&) const { return 0; }
};

Field memory_cycles(const Operation& operation, const Hardware& hardware) {
  const auto* conv = std::get_if<Conv>(&operation.work);
  Field bytes = 0;
  for (const Access& access : accesses(operation, hardware)) {
    const bool is_resident =
        conv && (access.name == std::string_view("src") ? conv->data_reuse : conv->weight_reuse);
    if (!is_resident && access.port != Port::Sram) bytes += access.bytes();
  }
  return std::llround(static_cast<double>(bytes) * hardware.clock_ghz / hardware.dram_gb_per_s);
}

}  // namespace
}  // namespace estimates

std::vector<Cycles> estimate_cycles(const DlaTask& task, const Hardware& hardware) {
  std::vector<Cycles> cycles;
  Chains chains;
  for (const Operation& operation : task.operations) {
    chains[operation.work.index()].push_back(std::ssize(cycles));
    cycles.push_back({std::visit(estimates::ComputeCycles{hardware}, operation.work),
                      estimates::memory_cycles(operation, hardware)});
  }
  const std::vector<Field> ends = wire_ends(task, chains);
  std::vector<bool> is_fed(cycles.size());
  for (const Field end : ends) {
    if (end >= 0) is_fed[end] = true;
  }
  for (Field first = 0; first < std::ssize(cycles); ++first) {
    if (is_fed[first]) continue;
    Field compute = 0, memory = 0;
    for (Field i = first; i >= 0; i = ends[i]) {
      compute = std::max(compute, cycles[i].compute);
      memory += cycles[i].memory;
    }
    cycles[first].total = std::max(compute, memory);
  }
  return cycles;
}

std::int64_t estimate_cycles(const Loadable& loadable, const Hardware& hardware) {
  std::int64_t total = 0;
  for (const Task& task : loadable.tasks) {
    const auto* dla = std::get_if<DlaTask>(&task);
    if (!dla) continue;
    for (const Cycles& cycles : estimate_cycles(*dla, hardware)) total += cycles.total;
  }
  return total;
}

}  // namespace pumice::nvdla
