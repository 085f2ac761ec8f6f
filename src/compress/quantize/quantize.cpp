#include "pumice/quantize.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/errors.h"
#include "base/text.h"
#include "compress/histogram.h"
#include "compress/quantize/four_bit_weights.h"
#include "compress/quantize/refine.h"
#include "compress/quantize/sensitivity.h"
#include "compress/rewrite/fixed_weights.h"
#include "compress/rounding_noise.h"
#include "passes/precision/calibrated_scales.h"
#include "passes/precision/layer_precisions.h"

namespace pumice::qdq {
namespace {

const Rule kQuantizeLayer("quantize-layer",
                          "`quantize` puts Q/DQ nodes on a Conv, ConvTranspose, Gemm or MatMul of the main "
                          "graph whose weights are finite "
                          "float constants and whose data has a scale.");
const Rule kKeepFloat("quantize-keep-float", "A layer that --keep-float names gets no Q/DQ nodes.");
const Rule kFixedLayer("quantize-fixed-weights",
                       "A layer whose weights follow a formula, as a detector's bins do, gets no Q/DQ nodes "
                       "unless its codes hold those weights exactly, or the target has only INT8.");
const Rule kErrorLimit(
    "quantize-error-limit",
    "--max-error holds on the samples that were fitted to. On others the error may be larger.");
const Rule kRaisedOpset(
    "quantize-opset",
    "A scale for each channel needs opset 13, and FP16 scales and FP8 need 19, so an older model is "
    "restated in that opset.");

void refuse_quantized(const onnx::edit::Model& model) {
  for (const EditNode* node : model.nodes())
    if (is_quantize(*node) || is_dequantize(*node) || computes_on_codes(*node))
      bad_input("already-quantized", "the model is quantized already: it has " + describe(*node),
                "build it as it is, or remove its Q/DQ nodes first with `pumice strip-qdq`");
}

void check_patterns(const onnx::edit::Model& model, const std::vector<std::string>& patterns) {
  std::vector<const EditNode*> products = model.nodes();
  std::erase_if(products, [](const EditNode* node) { return !is_product_node(*node); });
  for (const std::string& pattern : patterns)
    if (!products.empty() && std::none_of(products.begin(), products.end(), [&](const EditNode* node) {
          return name_matches(pattern, node->name);
        }))
      bad_input("keep-float",
                fmt::format("--keep-float {} matches no convolution or matrix product", in_quotes(pattern)),
                fmt::format("give a node's whole name, such as {}, with * for any text",
                            in_quotes(products[0]->name)));
}

/// The reason that needs no scales, for a node with weights or with nodes inside.
std::optional<Decision> why_never_quantized(const Editor& editor, const EditNode& node,
                                            const QuantizeOptions& options, const BuildOptions& build) {
  if (is_one_of(node, {"If", "Loop", "Scan"}))
    return kQuantizeLayer.declined("the layers inside it stay in floating point",
                                   "export the model without that control flow, by tracing it");
  if (!node.domain.empty())
    return kQuantizeLayer.declined("it is a function or a custom operator, and stays in floating point",
                                   "write a function's nodes out with onnx.inliner");
  if (!is_product_node(node)) return kQuantizeLayer.declined(printable(node.op_type) + " has no 8-bit form");
  for (const std::string& pattern : options.keep_float)
    if (name_matches(pattern, node.name))
      return kKeepFloat.declined("it matches --keep-float " + in_quotes(pattern));
  const std::optional<Tensor> weights = editor.constant(node.input(1));
  if (!weights)
    return kQuantizeLayer.declined(in_quotes(node.input(1)) + ", its second input, is not a constant");
  if (weights->type() != DataType::Float32 && weights->type() != DataType::Float16)
    return kQuantizeLayer.declined(fmt::format("its weights are {}", name_of(weights->type())),
                                   "export the model in float32");
  if (weights->count() == 0 || weights->rank() < 2 || (node.is("MatMul") && weights->rank() != 2))
    return kQuantizeLayer.declined(
        fmt::format("its weights are {}, not one matrix", shape_text(weights->shape())));
  if (std::isinf(largest_magnitude(to_floats(*weights))))
    return kQuantizeLayer.declined(in_quotes(node.input(1)) + " holds a weight that is not finite");
  if (has_only_int8(build.target)) return std::nullopt;
  const std::optional<std::string> fixed = why_not_rounded(
      weights->cast(DataType::Float32), output_channel_axis(node, weights->rank()), codes_for(build));
  return fixed ? std::optional(kFixedLayer.declined(*fixed)) : std::nullopt;
}

std::set<int> candidate_layers(const Editor& editor, const QuantizeOptions& options,
                               const BuildOptions& build, std::vector<NodeDecision>& declined) {
  std::set<int> layers;
  for (const EditNode* node : editor.model.nodes()) {
    if (!is_product_node(*node) && node->domain.empty() &&
        !is_one_of(*node, {"If", "Loop", "Scan", "LSTM", "GRU", "RNN", "Einsum", "Attention"}))
      continue;
    // A product of constants is worked out as the model is built.
    if (is_product_node(*node) && !editor.tensors.varies(node->output())) continue;
    if (std::optional<Decision> obstacle = why_never_quantized(editor, *node, options, build)) {
      declined.push_back({node->name, std::move(*obstacle)});
    } else {
      layers.insert(node->id);
    }
  }
  return layers;
}

void require_layers(const std::set<int>& layers, const std::vector<NodeDecision>& declined) {
  if (!layers.empty()) return;
  if (declined.empty())
    bad_input("nothing-to-quantize", "the model has no convolution or matrix product to quantize",
              "build it with --precision fp16 instead");
  const Decision& last = declined.back().decision;
  bad_input("nothing-to-quantize",
            fmt::format("no layer can be quantized; for {}, {}", in_quotes(declined.back().node), last.why),
            last.fix.empty() ? "build the model with --precision fp16 instead" : last.fix);
}

Calibration calibration_from_cache(const Rewrite& rewrite, const Editor& editor, TensorNumbers scales) {
  BuildOptions build = rewrite.after;
  build.notice = nullptr;
  Graph graph = onnx::import_model(rewrite.original(), build);
  graph.decisions.clear();
  build.calib = std::move(scales);
  Calibration calibration{.scales = usable_scales(graph, build)};
  calibration.decisions = std::move(graph.decisions);
  share_with_aliases(editor, calibration.scales);
  return calibration;
}

void drop_unscaled(const Editor& editor, const TensorNumbers& scales, std::set<int>& layers,
                   std::vector<NodeDecision>& declined) {
  std::erase_if(layers, [&](int id) {
    const EditNode& node = editor.model.node(id);
    if (scales.contains(node.input(0))) return false;
    declined.push_back(
        {node.name, kQuantizeLayer.declined(in_quotes(node.input(0)) + ", its data, has no scale")});
    return true;
  });
}

void raise_opset_for_qdq(Rewrite& rewrite) {
  const onnx::edit::Tensors tensors(rewrite.model, rewrite.build());
  std::int64_t needed = codes_for(rewrite.after).is_float() ? 19 : 13;
  for (const EditNode* node : rewrite.model.nodes())
    if (is_product_node(*node) && tensors.type(node->output()) == DataType::Float16) needed = 19;
  if (rewrite.model.opset() >= needed) return;
  rewrite.report.decisions.push_back(kRaisedOpset.applied(
      fmt::format("the opset goes from {} to {}, for its Q/DQ nodes", rewrite.model.opset(), needed)));
  rewrite.model.raise_opset(needed, rewrite.build());
}

void report_placement(const Editor& editor, const Placement& placement, RewriteReport& report) {
  const std::size_t float_layers = report.nodes.size();
  for (const int id : placement.layers) {
    const EditNode& node = editor.model.node(id);
    const float range = kInt8Codes.largest * placement.tensors.at(node.input(0)).scale;
    report.nodes.push_back(
        {node.name, kQuantizeLayer.applied(fmt::format("{} has the scale {:.6g}", in_quotes(node.input(0)),
                                                       range / placement.codes.largest))});
  }
  const std::string prefix = lower_case(placement.codes.name);
  const double work = work_share(editor, placement.layers);
  report.counts[prefix + "_layers"] = static_cast<double>(placement.layers.size());
  report.counts[prefix + "_work"] = work;
  report.counts["float_layers"] = static_cast<double>(float_layers);
  report.counts["quantized_tensors"] = static_cast<double>(placement.tensors.size());
  report.summary = fmt::format(
      "{} of {} layers are {}, with Q/DQ nodes on {} activations; they do {:.0f}% of the products' work",
      placement.layers.size(), report.nodes.size(), placement.codes.name, placement.tensors.size(),
      100 * work);
}

void check_request(const RewriteOptions& common, const QuantizeOptions& options) {
  if (!(options.max_error >= 0))
    bad_input("usage", fmt::format("--max-error is {}", options.max_error),
              "give a relative error, such as 0.02");
  if (common.data.count > 0) return;
  if (common.build.calib.empty())
    bad_input("data-empty", "there is nothing to take the scales from",
              "give samples with --data, a few hundred if you can, or a calibration cache with --calib");
  if (options.max_error > 0)
    bad_input("data-empty", "--max-error needs samples to measure the error on", "give them with --data");
}

void note_error_over_limit(RewriteReport& report, double max_error) {
  for (const OutputError& error : report.errors)
    if (max_error > 0 && error.relative > max_error)
      report.decisions.push_back(kErrorLimit.declined(
          fmt::format("{} is within --max-error {} on the fitted samples, but off by {:.3g} on the others",
                      in_quotes(error.name), max_error, error.relative),
          "give more --data, and --test-data of the same kind, or a lower limit"));
}

RewriteReport quantize_weights_of_file(const std::string& model_path, const std::string& output_path,
                                       const RewriteOptions& common, const QuantizeOptions& options) {
  if (options.weight_bits != 4)
    bad_input("usage", fmt::format("--weight-bits is {}", options.weight_bits), "give 8 or 4");
  if (options.max_error != 0 || options.float_weights || !common.build.calib.empty() ||
      codes_for(common.build).is_float() || options.calibration.method != CalibrationMethod::Auto)
    bad_input("usage", "--weight-bits 4 leaves the data in floating point, so nothing is calibrated",
              "leave out --precision, --method, --percentile, --calib, --max-error and --float-weights");
  Rewrite rewrite(model_path, output_path, common, DataUse::Fit);
  rewrite.before.precision = rewrite.device() == Device::Cpu ? Precision::Fp32 : Precision::Fp16;
  rewrite.after.precision = rewrite.before.precision;
  refuse_quantized(rewrite.model);
  rewrite.model.remove_dead_code();
  check_patterns(rewrite.model, options.keep_float);
  quantize_to_four_bits(rewrite, options.keep_float);
  return rewrite.finish();
}

RewriteReport quantize_file(const std::string& model_path, const std::string& output_path,
                            RewriteOptions common, const QuantizeOptions& options) {
  check_request(common, options);
  TensorNumbers scales = std::exchange(common.build.calib, {});
  Rewrite rewrite(model_path, output_path, common,
                  scales.empty() || options.max_error > 0 ? DataUse::Fit : DataUse::TestOnly);
  // The new model is weighed against the best that the float one can do.
  rewrite.before.precision = rewrite.device() == Device::Cpu ? Precision::Fp32 : Precision::Fp16;
  rewrite.after.precision = codes_for(common.build).precision;
  refuse_quantized(rewrite.model);
  rewrite.model.remove_dead_code();
  check_patterns(rewrite.model, options.keep_float);
  raise_opset_for_qdq(rewrite);

  Editor editor(rewrite.model, rewrite.build());
  RewriteReport& report = rewrite.report;
  std::set<int> layers = candidate_layers(editor, options, rewrite.after, report.nodes);
  require_layers(layers, report.nodes);
  std::optional<Refiner> refiner;
  if (scales.empty() && options.calibration.method == CalibrationMethod::Auto)
    refiner.emplace(rewrite, editor);
  Calibration calibration = scales.empty() ? calibrate_edited(rewrite, editor, options.calibration)
                                           : calibration_from_cache(rewrite, editor, std::move(scales));
  if (refiner) refiner->smooth(layers, calibration);
  if (calibration.choice) report.decisions.push_back(*calibration.choice);
  report.decisions.insert(report.decisions.end(), calibration.decisions.begin(), calibration.decisions.end());
  drop_unscaled(editor, calibration.scales, layers, report.nodes);
  require_layers(layers, report.nodes);
  if (options.max_error > 0) {
    keep_within_error(rewrite, editor, calibration.scales, options.max_error, layers);
  } else if (refiner) {
    refiner->spare_sensitive_layers(layers, calibration.scales);
  }

  const Placement placement = place_qdq(editor, layers, calibration.scales, rewrite.after);
  report_placement(editor, placement, report);
  onnx::edit::Model quantized = with_qdq(editor, placement, options.float_weights);
  // The limit was met with the weights as they are.
  if (refiner && options.max_error == 0) refiner->fit(quantized);
  rewrite.model = std::move(quantized);
  rewrite.compare();
  note_error_over_limit(rewrite.report, options.max_error);
  return rewrite.finish();
}

}  // namespace
}  // namespace pumice::qdq

namespace pumice {

RewriteReport quantize(const std::string& model_path, const std::string& output_path,
                       const RewriteOptions& common, const QuantizeOptions& options) {
  if (options.weight_bits != 8)
    return qdq::quantize_weights_of_file(model_path, output_path, common, options);
  return qdq::quantize_file(model_path, output_path, common, options);
}

}  // namespace pumice
