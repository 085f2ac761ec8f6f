#include "cli/loadable_files.h"

#include "base/errors.h"
#include "base/files.h"
#include "base/record_fields.h"
#include "base/text.h"
#include "cli/loadable_run.h"
#include "cli/numbered_files.h"
#include "runtime/engine_state.h"
#include "targets/dla/profiles/profile.h"
#include "targets/dla/runtime/stored.h"

namespace pumice::cli {
namespace {

std::string surface_names(const std::vector<nvdla::Surface>& surfaces,
                          const std::vector<dla::StepTensor>& tensors) {
  std::vector<std::string> names;
  for (const nvdla::Surface& surface : surfaces) names.push_back(in_quotes(tensors.at(surface.tensor).name));
  return join(names, ", ");
}

/// What the loadable's caller needs. The file has no place for the scales.
std::string buffers_text(std::string_view side, const std::vector<nvdla::Surface>& surfaces,
                         const std::vector<nvdla::BoundTensor>& buffers) {
  std::string text;
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    const nvdla::BoundTensor& buffer = buffers[i];
    text += fmt::format("  {} {} {}: {}, line stride {}, ", side, i, in_quotes(buffer.name),
                        layout_text(buffer), buffer.line_stride);
    text += buffer.pixel_format < nvdla::kFeatureFormat
                ? "pixels of 4 components"
                : fmt::format("surface stride {}", buffer.surface_stride);
    if (buffer.precision == nvdla::Precision::Int8)
      text += fmt::format(", scale {}, zero point {}", surfaces.at(i).scale, surfaces.at(i).zero_point);
    text += '\n';
  }
  return text;
}

}  // namespace

void check_loadable_dir(const std::string& folder, const BuildOptions& options) {
  if (options.device != Device::Dla || dla::profile_of(options).jetson != nullptr)
    bad_input("loadable-target",
              options.device == Device::Dla ? "only TensorRT can make a loadable for a Jetson"
                                            : "--loadable-dir is given, but the build is not for a DLA",
              "use --target nv_full, nv_large or nv_small, or leave --loadable-dir out");
  if (file_exists(folder) && !is_folder(folder))
    bad_input("usage", in_quotes(folder) + " is not a folder", "give --loadable-dir another path");
}

std::string write_loadables(const Engine& engine, const std::string& folder) {
  std::vector<dla::Step> steps;
  for (const Segment& segment : engine.state().plan().segments)
    if (segment.device == Device::Dla)
      steps.push_back(from_record<dla::StoredSteps>(segment.program).steps.at(0));
  if (steps.empty())
    unsupported("no-loadable", "no layer runs on the DLA, so there is no loadable to write",
                "`pumice explain` with the same flags gives each layer's cause");
  const NumberedFiles files{folder, "subgraph", ".nvdla"};
  std::string text;
  files.write(steps.size(), [&](std::size_t index, const std::string& path) {
    const dla::Step& step = steps[index];
    const nvdla::Executable& executable = step.executable.value();
    write_file_atomically(path, executable.loadable.text());
    text += fmt::format("wrote {}, from {} to {}\n", in_quotes(path),
                        surface_names(executable.inputs, step.inputs),
                        surface_names(executable.outputs, step.outputs));
    const nvdla::Loadable loadable = nvdla::read_loadable(executable.loadable.text());
    text += buffers_text("input", executable.inputs, loadable.inputs) +
            buffers_text("output", executable.outputs, loadable.outputs);
  });
  if (const std::string next = files.path(steps.size()); file_exists(next))
    text += in_quotes(next) + ", and any after it, are left from another build\n";
  return text;
}

}  // namespace pumice::cli
