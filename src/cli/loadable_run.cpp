#include "cli/loadable_run.h"

#include "base/errors.h"
#include "base/files.h"
#include "base/text.h"
#include "cli/terminal.h"
#include "report/table.h"

namespace pumice::cli {
namespace {

const nvdla::Hardware& open_nvdla_named(const std::string& target) {
  if (const nvdla::Hardware* found = nvdla::find_hardware(target)) return *found;
  bad_input(
      "target", fmt::format("{} is not a configuration of the open NVDLA", in_quotes(target)),
      "give --target nv_full, nv_large or nv_small; a Jetson's loadables are in another, closed format");
}

}  // namespace

LoadableRun::LoadableRun(const std::string& path, const std::string& target)
    : path_(path),
      hardware_(open_nvdla_named(target)),
      simulator_(nvdla::read_loadable(read_file(path, "loadable").text(), path), hardware_) {}

void LoadableRun::check_input_count(std::size_t count) const {
  if (count <= loadable().inputs.size()) return;
  bad_input("input-count",
            fmt::format("{} takes {}, but --input names {}", in_quotes(path_),
                        counted(loadable().inputs.size(), "input"), count),
            "give one raw buffer for each input, in the order of their bind ids");
}

void LoadableRun::check_input(std::size_t index, const Bytes& buffer, const std::string& source) const {
  const nvdla::BoundTensor& tensor = loadable().inputs.at(index);
  const std::int64_t wanted = loadable().memory[tensor.memory].size;
  const auto size = static_cast<std::int64_t>(buffer.size());
  if (size == wanted || size == round_up(wanted, nvdla::kPageBytes)) return;
  bad_input(
      "input-size",
      fmt::format("{} has {} bytes, but input {} ({}) takes {}", source, size, in_quotes(tensor.name),
                  layout_text(tensor), wanted),
      fmt::format("give the raw buffer, with no header: its lines are {} bytes apart, and its surfaces {}",
                  tensor.line_stride, tensor.surface_stride));
}

std::vector<Bytes> LoadableRun::simulate(const std::vector<Bytes>& inputs, int threads) const {
  for (const nvdla::Fault& doubt : simulator_.doubts()) print_notice(doubt.text);
  if (loadable().layout == nvdla::Layout::Old)
    print_notice("its descriptors are in the layout of before April 2019, which later firmware misreads");
  for (std::size_t i = inputs.size(); i < loadable().inputs.size(); ++i)
    print_notice(fmt::format("input {} was not given, and is zeros", in_quotes(loadable().inputs[i].name)));
  return simulator_.run(inputs, threads);
}

std::vector<OperationEstimate> LoadableRun::estimate_operations() const {
  std::vector<OperationEstimate> estimates;
  for (std::size_t id = 0; id < loadable().tasks.size(); ++id) {
    const auto* task = std::get_if<nvdla::DlaTask>(&loadable().tasks[id]);
    if (task == nullptr) continue;
    const std::vector<nvdla::Cycles> cycles = estimate_cycles(*task, hardware_);
    for (std::size_t i = 0; i < cycles.size(); ++i)
      estimates.push_back({id, i, std::string(name_of(task->operations[i].engine())), cycles[i]});
  }
  return estimates;
}

std::string layout_text(const nvdla::BoundTensor& tensor) {
  return fmt::format("{} {}x{}x{}", name_of(tensor.precision), tensor.channels, tensor.height, tensor.width);
}

}  // namespace pumice::cli
