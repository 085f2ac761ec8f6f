#include "pumice/dla_prepare.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/errors.h"
#include "base/text.h"
#include "compress/quantize/operators.h"
#include "dla_prepare/open_sizes.h"
#include "dla_prepare/rewrites.h"
#include "targets/dla/placement.h"
#include "targets/dla/profiles/operators.h"
#include "targets/nvdla/loadable/hardware.h"

namespace pumice::prepare {
namespace {

/// Folding comes before what would make the same node a layer, and after what makes fixed weights.
constexpr std::array kDlaRewrites{
    &kRemoveNoOps,      &kFoldPad,      &kFoldAffine,       &kUnrollRecurrence, &kLogicAsArithmetic,
    &kExpandActivation, &kCountPadding, &kSplitPool,        &kPlainResize,      &kPlainDeconvolution,
    &kSpreadDilation,   &kStayIn4d,     &kShuffleAsConv,    &kSelectionAsConv,  &kSumAsConv,
    &kHoistActivation,  &kJoinFixed,    &kFoldIntoProducer, &kFoldIntoReaders,  &kSplitDepthwise,
    &kSplitLargeConv};
/// These would hide nodes from the others, so each runs once, after those have settled.
constexpr std::array kLastRewrites{&kProductAsGemm, &kArithmeticAsScale, &kLeaveToGpu};
/// Real models settle in three or four.
constexpr int kMostPrepareRounds = 12;
constexpr double kFloatTolerance = 1e-3, kHalfTolerance = 2e-2;

void check_skipped(const std::vector<std::string>& skip) {
  std::vector<std::string> ids;
  ids.reserve(kDlaRewrites.size() + kLastRewrites.size());
  for (const DlaRewrite* rewrite : kDlaRewrites) ids.emplace_back(rewrite->rule.id());
  for (const DlaRewrite* rewrite : kLastRewrites) ids.emplace_back(rewrite->rule.id());
  for (const std::string& id : skip)
    if (std::count(ids.begin(), ids.end(), id) == 0)
      bad_input("usage", fmt::format("--skip {} names no rewrite", in_quotes(id)),
                "use one of " + join(ids, ", "));
}

std::vector<const DlaRewrite*> chosen_rewrites(std::span<const DlaRewrite* const> all,
                                               const std::vector<std::string>& skip) {
  std::vector<const DlaRewrite*> chosen(all.begin(), all.end());
  std::erase_if(chosen,
                [&](const DlaRewrite* rewrite) { return std::ranges::count(skip, rewrite->rule.id()) > 0; });
  return chosen;
}

void check_preparable(const onnx::edit::Model& model) {
  if (model.opset() < 7)
    unsupported("opset-too-old",
                fmt::format("the model's opset is {}, and TensorRT takes 7 or later", model.opset()),
                "export the model with a later opset, or convert it with onnx.version_converter");
  for (const EditNode* node : model.nodes())
    if (qdq::is_quantize(*node) || qdq::is_dequantize(*node) || qdq::computes_on_codes(*node))
      bad_input("already-quantized", "the rewrites are for float models, and this one has " + describe(*node),
                "run `pumice strip-qdq` first, or prepare the float model and then quantize it");
}

/// A node beside one that this same pass has built waits for the next round, when its shapes are known.
bool has_known_shapes(const Preparation& p, const EditNode& node) {
  const auto is_known = [&](const std::string& name) {
    return name.empty() || p.tensors.has(name) || p.model.constant(name);
  };
  return !node.outputs.empty() && std::all_of(node.inputs.begin(), node.inputs.end(), is_known) &&
         std::all_of(node.outputs.begin(), node.outputs.end(), is_known);
}

bool apply_everywhere(Preparation& p, const DlaRewrite& rewrite, RewriteReport& report) {
  bool changed = false;
  for (const EditNode* node : p.model.nodes()) {
    if (p.model.is_removed(*node) || !has_known_shapes(p, *node)) continue;
    const Outcome outcome = rewrite.apply(p, *node);
    if (!outcome) continue;
    report.nodes.push_back({node->name, rewrite.rule.applied(*outcome)});
    p.forget(*node);
    changed = true;
  }
  // One that gave up half way may have left nodes that nothing reads.
  changed ? p.refresh() : p.model.remove_dead_code();
  return changed;
}

/// What is still off the DLA, and why no rewrite mended it.
void report_remainder(const Preparation& p, const dla::Placement& placement, RewriteReport& report) {
  for (const dla::NodePlacement& placed : placement.nodes) {
    if (p.left_to_gpu.contains(placed.node.name)) continue;
    for (const auto* decisions : {&placed.causes, &placed.warnings}) {
      for (Decision decision : *decisions) {
        if (const std::string lead = dla::source_text(placed.node) + ": "; decision.why.starts_with(lead))
          decision.why.erase(0, lead.size());
        if (p.reasons.contains(placed.node.name)) {
          decision.fix = p.reasons.at(placed.node.name);
        } else if (decision.fix.find("dla-prepare") != std::string::npos) {
          decision.fix = "no rewrite applies to this form of it";
        }
        report.nodes.push_back({placed.node.name, std::move(decision)});
      }
    }
  }
}

void count_placement(const dla::Placement& placement, const std::string& when, RewriteReport& report) {
  double &fallbacks = report.counts["fallback_nodes_" + when], &warnings = report.counts["warnings_" + when];
  for (const dla::NodePlacement& placed : placement.nodes) {
    fallbacks += static_cast<double>(placed.subgraph < 0);
    warnings += static_cast<double>(placed.warnings.size());
  }
}

bool has_short_floats(const Preparation& p) {
  const std::vector<const EditNode*> nodes = p.model.nodes();
  return std::any_of(nodes.begin(), nodes.end(), [&](const EditNode* node) {
    return p.is_activation(node->input(0)) && size_of(p.tensors.type(node->input(0))) == 2;
  });
}

void check_equal(const RewriteReport& report, double tolerance) {
  for (const OutputError& error : report.errors)
    if (!(error.relative <= tolerance))
      throw Error(
          ErrorKind::RunFailed, "prepare-differs",
          fmt::format("the rewritten model's output {} is off by {:.3g}, and the tolerance is {}, so nothing "
                      "was written",
                      in_quotes(error.name), error.relative, tolerance),
          "check on real samples with --test-data, leave a rewrite out with --skip, or raise --tolerance");
}

RewriteReport prepare_file(const std::string& model_path, const std::string& output_path,
                           RewriteOptions common, const DlaPrepareOptions& options) {
  check_skipped(options.skip);
  const std::vector<const DlaRewrite*> rewrites = chosen_rewrites(kDlaRewrites, options.skip);
  if (!(options.tolerance >= 0))
    bad_input("usage", fmt::format("--tolerance is {}", options.tolerance),
              "give a relative error, such as 0.001");
  common.build.device = Device::Dla;
  common.build.dla.gpu_fallback = true;
  // A cache is for the model as it was, so the check is in floating point.
  common.build.calib.clear();
  const Notice notice = std::exchange(common.build.notice, nullptr);
  dla::settle_options(common.build);
  if (const auto* open = nvdla::find_hardware(common.build.target); open != nullptr && !open->has_16_bit)
    bad_input(
        "prepare-target",
        fmt::format("{} has only INT8, so it takes no layer of a model that has no scales yet", open->name),
        "prepare for --target nv_full, which takes nearly the same layers, and then calibrate");
  common.build.notice = notice;
  Rewrite rewrite(model_path, output_path, common, DataUse::TestOnly);
  check_preparable(rewrite.model);
  BuildOptions build = rewrite.build();
  build.notice = nullptr;
  RewriteReport& report = rewrite.report;
  count_placement(dla::place(onnx::import_model(rewrite.original(), build), build), "before", report);

  rewrite.model.remove_dead_code();
  const BuildOptions probe = fix_open_sizes(rewrite);
  Preparation p(rewrite.model, build, probe);
  bool changed = true;
  for (int round = 1; changed && round <= kMostPrepareRounds; ++round) {
    changed = false;
    p.place();
    for (std::size_t i = 0; i < rewrites.size(); ++i) {
      changed = apply_everywhere(p, *rewrites[i], report) || changed;
      if (build.progress)
        build.progress(fmt::format("rewriting, round {}", round), static_cast<std::int64_t>(i) + 1,
                       std::ssize(rewrites));
    }
  }
  for (const DlaRewrite* last : chosen_rewrites(kLastRewrites, options.skip)) {
    if (changed) p.place();
    changed = apply_everywhere(p, *last, report);
  }
  report.counts["rewrites"] = static_cast<double>(report.nodes.size());
  const dla::Placement placement = dla::place(onnx::import_model(rewrite.model.to_file(), build), build);
  count_placement(placement, "after", report);
  report_remainder(p, placement, report);
  const auto& counts = report.counts;
  report.summary = fmt::format(
      "{} rewrite(s) for {}{}: the nodes off the DLA go from {} to {}, and the warnings from {} to {}",
      counts.at("rewrites"), placement.target,
      placement.jetpack.empty() ? "" : " with JetPack " + placement.jetpack,
      counts.at("fallback_nodes_before"), counts.at("fallback_nodes_after"), counts.at("warnings_before"),
      counts.at("warnings_after"));

  rewrite.compare();
  check_equal(report, options.tolerance > 0 ? options.tolerance
                      : has_short_floats(p) ? kHalfTolerance
                                            : kFloatTolerance);
  return rewrite.finish();
}

}  // namespace
}  // namespace pumice::prepare

namespace pumice {

RewriteReport dla_prepare(const std::string& model_path, const std::string& output_path,
                          const RewriteOptions& common, const DlaPrepareOptions& options) {
  return prepare::prepare_file(model_path, output_path, common, options);
}

}  // namespace pumice
