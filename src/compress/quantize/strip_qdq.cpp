#include <algorithm>

#include "base/errors.h"
#include "base/files.h"
#include "base/text.h"
#include "compress/quantize/fill_scales.h"
#include "compress/quantize/placement.h"
#include "compress/quantize/remove_qdq.h"
#include "compress/rewrite/fold_into_conv.h"
#include "compress/rewrite/rewrite.h"
#include "ir/subgraphs.h"
#include "pumice/quantize.h"
#include "targets/dla/profiles/profile.h"

namespace pumice::qdq {
namespace {

const Rule kLeftInFp16(
    "strip-fp16",
    "`strip-qdq` lists a layer as FP16 if the model did not quantize it, or the DLA's placement finds that a "
    "tensor of it has no scale.");
const Rule kFoldForScale(
    "strip-fold",
    "A batch norm, or arithmetic with a constant, goes into the convolution before it, since no "
    "scale is known for the tensor between them.");
const Rule kFusedAddScale(
    "strip-add-scale",
    "A convolution's output that only a residual Add reads has no scale. Pumice needs none. NVIDIA's DLA "
    "compiler "
    "takes the scale 1 to mean that it should fuse the two, and --unit-add-scales writes that.");
const Rule kInnerQdq("strip-subgraph", "Q/DQ nodes inside an If, a Loop or a function stay where they are.");

void fold_unscaled(Editor& editor, const TensorNumbers& scales, RewriteReport& report) {
  for (const EditNode* node : editor.model.nodes()) {
    if (scales.contains(node->input(0)) || scales.contains(node->input(1))) continue;
    if (const EditNode* conv = fold_affine_into_conv(editor, *node))
      report.nodes.push_back({node->name, kFoldForScale.applied("it is folded into " + describe(*conv))});
  }
  editor.refresh();
}

/// The outputs of INT8 convolutions that have no scale because a residual add follows at once.
std::vector<std::string> fused_add_inputs(const Editor& editor, const RemovedQdq& removed,
                                          const Epilogues& epilogues) {
  std::vector<std::string> found;
  for (const EditNode* node : editor.model.nodes())
    for (const std::string& input : node->inputs)
      if (is_residual_add(editor, *node) && !removed.scales.contains(input) &&
          epilogues.host_passing(input, *node) != nullptr && editor.model.producer(input)->is("Conv"))
        found.push_back(input);
  return found;
}

/// By node, for those that the DLA takes: why the node's layer runs in FP16 for want of a scale, if it does.
using DlaVerdicts = std::map<std::string, std::optional<Decision>>;

/// It is for a DLA that Q/DQ nodes are stripped, so any other target is judged as Orin's.
DlaVerdicts dla_verdicts(const Rewrite& rewrite, const TensorNumbers& scales) {
  BuildOptions build = rewrite.build();
  if (!dla::asks_for_dla(build)) build.target = "orin";
  build.device = Device::Dla;
  build.calib = scales;
  build.dla.gpu_fallback = true;
  const Engine engine = planned_engine(rewrite.model.to_file(), build);
  DlaVerdicts verdicts;
  for (const Layer& layer : engine.layers()) {
    if (layer.device != Device::Dla) continue;
    std::optional<Decision> verdict;
    for (const Decision& decision : layer.decisions)
      if (!decision.applied && layer.precision != "int8" &&
          decision.why.find("no scale") != std::string::npos)
        verdict =
            kLeftInFp16.declined("on the DLA " + decision.why,
                                 "put Q/DQ nodes on that tensor, or make the cache with `pumice calibrate`");
    for (const std::string& node : layer.nodes) verdicts[node] = verdict;
  }
  return verdicts;
}

std::optional<Decision> why_fp16(const Editor& editor, const EditNode& node, const RemovedQdq& removed,
                                 const Epilogues& epilogues, const DlaVerdicts& verdicts) {
  if (reads_only_shape(node)) return std::nullopt;
  const auto placed = verdicts.find(node.name);
  if (placed != verdicts.end() && placed->second) return placed->second;
  for (const std::string& input : node.inputs)
    if (placed == verdicts.end() && editor.is_activation(input) && !removed.scales.contains(input) &&
        epilogues.host_passing(input, node) == nullptr)
      return kLeftInFp16.declined(in_quotes(input) + " has no scale", "put Q/DQ nodes on that tensor");
  if (is_product_node(node) && editor.is_activation(node.output()) && !removed.int8_layers.contains(node.id))
    return kLeftInFp16.declined(
        "the model had it in floating point, but its data has a scale, so a build from the cache "
        "alone runs it in INT8",
        "pin it with --layer-precision, or give trtexec the file of --layer-precisions-file");
  return std::nullopt;
}

bool has_quantization(const Graph& graph) {
  bool found = false;
  for_each_graph(graph, [&](const Graph& inner) {
    for (int index = 0; index < inner.value_count(); ++index)
      found = found || inner.type(ValueId{index}).quantization;
  });
  return found;
}

RewriteReport strip_file(const std::string& model_path, const std::string& output_path,
                         const std::string& cache_path, RewriteOptions common,
                         const StripQdqOptions& options) {
  common.build.precision = Precision::Int8;
  common.build.calib.clear();
  Rewrite rewrite(model_path, output_path, common, DataUse::TestOnly);
  std::vector<std::string> paths{output_path, cache_path};
  if (!options.layer_precisions_path.empty()) paths.push_back(options.layer_precisions_path);
  check_writable(cache_path);
  const std::string data_path = rewrite.original().external.empty() ? "" : output_path + ".data";
  check_outputs({output_path, data_path, cache_path, options.layer_precisions_path});

  RewriteReport& report = rewrite.report;
  rewrite.model.remove_dead_code();
  Editor editor(rewrite.model, rewrite.build());
  TensorNumbers spare = spare_scales_of(rewrite.model);
  RemovedQdq removed = remove_qdq(editor, report);
  if (removed.scales.empty())
    bad_input("not-qdq", in_quotes(model_path) + " has no Q/DQ nodes on the activations of its main graph",
              "make a cache for a float model with `pumice calibrate`");
  if (has_quantization(onnx::import_model(
          rewrite.model.to_file(), {.shapes = rewrite.build().shapes, .values = rewrite.build().values})))
    report.decisions.push_back(kInnerQdq.declined("a subgraph or a function still has Q/DQ nodes",
                                                  "export the model without control flow or functions"));
  const std::size_t own_scales = removed.scales.size();
  fold_unscaled(editor, removed.scales, report);
  Names stored;
  for (const auto& entry : removed.scales) stored.insert(entry.first);
  const Epilogues epilogues(editor, removed.int8_layers, stored);
  for (const std::string& tensor : fused_add_inputs(editor, removed, epilogues)) spare.erase(tensor);
  fill_scales(editor, spare, removed.scales, report);
  const std::size_t filled = removed.scales.size() - own_scales;

  const DlaVerdicts verdicts = dla_verdicts(rewrite, removed.scales);
  std::vector<std::string> pins;
  for (const EditNode* node : rewrite.model.nodes()) {
    std::optional<Decision> reason = why_fp16(editor, *node, removed, epilogues, verdicts);
    if (!reason) continue;
    report.nodes.push_back({node->name, std::move(*reason)});
    pins.push_back(node->name + ":fp16");
  }
  if (const std::vector<std::string> fused = fused_add_inputs(editor, removed, epilogues); !fused.empty()) {
    const std::string subject =
        fmt::format("{} tensor(s) between a convolution and a residual add", fused.size());
    report.decisions.push_back(options.unit_add_scales
                                   ? kFusedAddScale.applied(subject + " get the scale 1")
                                   : kFusedAddScale.declined(subject + " get no scale, and Pumice needs none",
                                                             "for TensorRT on a DLA, add --unit-add-scales"));
    for (const std::string& tensor : options.unit_add_scales ? fused : std::vector<std::string>())
      removed.scales[tensor] = 1;
  }
  report.counts = {{"qdq_nodes", removed.nodes},
                   {"scales", removed.scales.size()},
                   {"filled_scales", filled},
                   {"fp16_layers", pins.size()}};
  report.summary = fmt::format(
      "{} Q/DQ nodes are gone; the cache has their {} scales and {} more; {} node(s) are left in FP16, "
      "besides the look-up functions that a DLA has only so",
      removed.nodes, own_scales, filled, pins.size());
  rewrite.after.calib = removed.scales;
  RewriteReport result = rewrite.finish();
  // The header is the one that TensorRT demands for a DLA.
  write_calibration_cache(cache_path, {.method = CalibrationMethod::Entropy, .scales = removed.scales});
  if (!options.layer_precisions_path.empty())
    write_file_atomically(options.layer_precisions_path, join(pins, ",") + "\n");
  result.files.insert(result.files.end(), paths.begin() + 1, paths.end());
  return result;
}

}  // namespace
}  // namespace pumice::qdq

namespace pumice {

RewriteReport strip_qdq(const std::string& model_path, const std::string& output_path,
                        const std::string& cache_path, const RewriteOptions& common,
                        const StripQdqOptions& options) {
  return qdq::strip_file(model_path, output_path, cache_path, common, options);
}

}  // namespace pumice
