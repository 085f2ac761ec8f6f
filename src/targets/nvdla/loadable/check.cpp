#include "targets/nvdla/loadable/check.h"

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "targets/nvdla/loadable/schedule.h"

namespace pumice::nvdla {
namespace checks {
namespace {

void check_alignment(Faults& faults, const Access& access, Field step) {
  const auto check = [&](const char* what, Field value) {
    if (value % step == 0) return;
    faults.fatal(FaultKind::Alignment, "the {} of {} is {}, which is not a multiple of {}", what, access.name,
                 value, step);
  };
  check("offset", access.address.offset);
  if (access.lines > 1) check("line stride", access.line_stride);
  if (access.surfaces > 1) check("surface stride", access.surface_stride);
}

/// Lines may lie within surfaces, or surfaces within lines.
bool overlaps_itself(const Access& access) {
  const auto nests = [&](Field inner, Field inner_stride, Field outer, Field outer_stride) {
    return (inner == 1 || inner_stride >= access.line_bytes) &&
           (outer == 1 || outer_stride >= (inner - 1) * inner_stride + access.line_bytes);
  };
  return !nests(access.lines, access.line_stride, access.surfaces, access.surface_stride) &&
         !nests(access.surfaces, access.surface_stride, access.lines, access.line_stride);
}

void check_access(Faults& faults, const Loadable& loadable, const Access& access, Field alignment) {
  const Field id = access.address.memory, before = faults.fatal_count();
  if (id < 0 || id >= std::ssize(loadable.memory))
    return faults.fatal(FaultKind::Address, "{} is in memory {}, which does not exist", access.name, id);
  faults.range("an offset", access.address.offset, 0, UINT32_MAX);
  faults.range("a line stride", access.line_stride, 0, UINT32_MAX);
  faults.range("a surface stride", access.surface_stride, 0, UINT32_MAX);
  if (faults.fatal_count() != before) return;
  const Memory& memory = loadable.memory[id];
  if (access.end() > round_up(memory.size, kPageBytes)) {
    faults.fatal(FaultKind::Address, "{} {} bytes {} to {} of memory {}, which has {}", access.name,
                 access.writes ? "writes" : "reads", access.address.offset, access.end(), id, memory.size);
  } else if (access.writes && access.end() > memory.size) {
    faults.doubt(FaultKind::Address,
                 "{} writes up to byte {} of memory {}, past its {} but within its last page", access.name,
                 access.end(), id, memory.size);
  }
  if (access.port == Port::Sram && !faults.hardware.has_sram) {
    faults.fatal(FaultKind::Feature, "{} is in SRAM, which {} lacks", access.name, faults.hardware.name);
  } else if ((access.port == Port::Sram) != memory.is_sram) {
    faults.fatal(FaultKind::Address, "{} goes through the wrong port for memory {}", access.name, id);
  }
  if (access.writes && overlaps_itself(access)) {
    faults.fatal(FaultKind::Address, "{} overlaps itself: lines of {} bytes are {} apart, and surfaces {}",
                 access.name, access.line_bytes, access.line_stride, access.surface_stride);
  }
  check_alignment(faults, access, alignment);
}

void check_task(Faults& faults, const Loadable& loadable, const DlaTask& task) {
  const Field before_task = faults.fatal_count();
  for (Field i = 0; i < std::ssize(task.operations); ++i) {
    const Field before = faults.fatal_count();
    const Operation& operation = task.operations[i];
    faults.at_operation(task, i);
    std::visit(
        [&](const auto& work) {
          if constexpr (requires { work.lut_index; }) {
            check_fields(faults, work, task);
          } else {
            check_fields(faults, work);
          }
        },
        operation.work);
    if (faults.fatal_count() != before) continue;
    const auto* conv = std::get_if<Conv>(&operation.work);
    for (const Access& access : accesses(operation, faults.hardware)) {
      const bool is_image = conv && conv->reads_image() && access.name == std::string_view("src");
      check_access(faults, loadable, access, is_image ? 32 : faults.hardware.atom_bytes);
    }
  }
  if (faults.fatal_count() != before_task) return;
  const std::optional<Schedule> schedule = find_schedule(faults, task);
  if (!schedule) return;
  const Conv* last = nullptr;
  for (const Field i : schedule->chains[static_cast<std::size_t>(Engine::Conv)]) {
    const Conv& conv = std::get<Conv>(task.operations[i].work);
    faults.at_operation(task, i);
    check_reuse(faults, std::exchange(last, &conv), conv);
  }
  check_races(faults, task, *schedule);
}

void check_task(Faults& faults, const Loadable& loadable, const HostTask& task, Field id) {
  for (Field i = 0; i < std::ssize(task.operations); ++i) {
    const Field before = faults.fatal_count();
    faults.at(id, i, "host");
    check_fields(faults, task.operations[i]);
    if (faults.fatal_count() != before) continue;
    for (const Access& access : accesses(task.operations[i])) check_access(faults, loadable, access, 1);
  }
}

void check_memory(Faults& faults, const Loadable& loadable) {
  Field total = 0;
  for (Field id = 0; id < std::ssize(loadable.memory); ++id) {
    const Memory& memory = loadable.memory[id];
    if (memory.size < 0 || memory.size > UINT32_MAX)
      return faults.range(fmt::format("the size of memory {}", id), memory.size, 0, UINT32_MAX);
    Field filled = 0;
    for (const Content& content : memory.contents) {
      const auto size = static_cast<Field>(content.bytes.size());
      if (content.offset < 0 || content.offset > memory.size - size)
        faults.fatal(FaultKind::Address, "a content of memory {} lies outside it", id);
      filled += size;
    }
    total += std::max(filled, round_up(memory.size, kPageBytes));
    if (memory.is_sram)
      faults.doubt(FaultKind::Address, "memory {} is in SRAM, which NVIDIA's runtime never allocates", id);
  }
  if (total > kMaxSimulatedBytes) {
    faults.fatal(FaultKind::Unsimulated, "its memory comes to {}, and at most {} is simulated",
                 bytes_text(static_cast<double>(total)), bytes_text(kMaxSimulatedBytes));
  }
  for (const auto* tensors : {&loadable.inputs, &loadable.outputs}) {
    for (const BoundTensor& tensor : *tensors) {
      if (tensor.memory < 0 || tensor.memory >= std::ssize(loadable.memory))
        faults.fatal(FaultKind::Address, "tensor {} has no memory", in_quotes(tensor.name));
      if (tensor.pixel_format == kSmallAtomFormat && faults.hardware.atom_bytes != 8) {
        faults.fatal(FaultKind::Feature,
                     "tensor {} is in atoms of 8 bytes, as on nv_small, but those of {} have {}",
                     in_quotes(tensor.name), faults.hardware.name, faults.hardware.atom_bytes);
      }
    }
  }
}

}  // namespace
}  // namespace checks

std::vector<Fault> check_loadable(const Loadable& loadable, const Hardware& hardware) {
  checks::Faults faults(hardware);
  checks::check_memory(faults, loadable);
  if (faults.fatal_count() > 0) return faults.take();
  for (Field id = 0; id < std::ssize(loadable.tasks); ++id) {
    faults.at(id);
    if (const auto* task = std::get_if<DlaTask>(&loadable.tasks[id])) {
      checks::check_task(faults, loadable, *task);
    } else {
      checks::check_task(faults, loadable, std::get<HostTask>(loadable.tasks[id]), id);
    }
  }
  return faults.take();
}

}  // namespace pumice::nvdla
