#include "verify/check_run.h"

#include <algorithm>
#include <set>

#include "base/parallel.h"
#include "compress/eval/error_sums.h"
#include "ir/storage.h"
#include "verify/findings.h"
#include "verify/yardstick.h"

namespace pumice::verifying {
namespace {

std::vector<std::string> onnx_nodes_of(const Node& node) {
  std::vector<std::string> names;
  const auto add = [&](const Node& each) {
    for (const Source& source : each.origin.sources) names.push_back(source.name);
  };
  add(node);
  for_each_inner_node(node, [&](const Graph&, const Node& inner) { add(inner); });
  return names;
}

/// One for each checkpoint, with the layers that it checks.
std::vector<Finding> match_layers(const CutModel& model, const std::vector<Layer>& layers) {
  std::multimap<std::string_view, int> by_node;
  std::map<std::string_view, int> by_output;
  for (int i = 0; i < std::ssize(layers); ++i) {
    for (const std::string& node : layers[i].nodes) by_node.emplace(node, i);
    for (const LayerTensor& output : layers[i].outputs) by_output.emplace(output.name, i);
  }
  std::vector<Finding> findings;
  for (const Checkpoint& checkpoint : model.checkpoints()) {
    std::set<int> running;
    for (const NodeId id : checkpoint.nodes)
      for (const std::string& name : onnx_nodes_of(model.graph().node(id)))
        for (auto [entry, end] = by_node.equal_range(name); entry != end; ++entry)
          running.insert(entry->second);
    const auto writer = by_output.find(model.graph().value(checkpoint.value).name);
    if (writer != by_output.end()) running.insert(writer->second);
    const int last = running.empty() ? -1 : *running.rbegin();
    findings.push_back(
        {&checkpoint, {running.begin(), running.end()}, writer != by_output.end() ? writer->second : last});
  }
  return findings;
}

bool is_well_formed(const Deviation& own) { return own.not_finite.count + own.wrongly_finite.count == 0; }

class Measurer {
 public:
  Measurer(const Graph& model, const CutModel& cut, const ObservedRun& run, const VerifyOptions& options,
           std::vector<Finding>& findings)
      : model_(model),
        cut_(cut),
        run_(run),
        options_(options),
        findings_(findings),
        doubtful_(findings.size()) {
    for (Finding& finding : findings) {
      std::vector<const Layer*> layers;
      for (const int index : finding.layers) layers.push_back(&run.layers[index]);
      finding.rounding = rounding_of(cut, *finding.checkpoint, layers, run.options);
      values_.push_back(finding.checkpoint->value);
    }
  }

  /// Gives the outputs' errors.
  std::vector<double> measure() {
    std::vector<double> output_errors(run_.outputs.size());
    const auto pass = [&](std::size_t which) { which == 0 ? measure_total(output_errors) : measure_own(); };
    // A device uses all cores by itself.
    if (options_.against == Device::Auto) {
      run_in_parallel(2, "computing the reference", options_.progress, pass);
    } else {
      pass(0);
      pass(1);
    }
    run_in_parallel(findings_.size(), "simulating rounding", options_.progress, [&](std::size_t i) {
      Finding& finding = findings_[i];
      if (!doubtful_[i]) return;
      finding.limit = explained_limit(cut_, *finding.checkpoint, finding.rounding, run_.options.calib,
                                      *doubtful_[i], finding.own.unexplained);
    });
    return output_errors;
  }

 private:
  void measure_total(std::vector<double>& output_errors) {
    std::vector<ValueId> wanted = values_;
    for (const Output& output : model_.outputs()) wanted.push_back(output.value);
    run_yardstick(model_, run_.inputs, wanted, options_, [&](int index, const Tensor& expected) {
      if (index < std::ssize(findings_)) {
        findings_[index].total = deviation_of(findings_[index].checkpoint->kept->values(), expected);
      } else {
        const std::size_t output = index - findings_.size();
        const Tensor actual = decode(run_.outputs[output], model_.type(wanted[index]));
        output_errors[output] =
            std::max(deviation_of(actual, expected).strict_error(), worst_part_error(expected, actual));
      }
    });
  }

  void measure_own() {
    run_yardstick(cut_.graph(), cut_.inputs(), values_, options_, [&](int index, const Tensor& expected) {
      Finding& finding = findings_[index];
      const Activation& kept = *finding.checkpoint->kept;
      const bool model_overflows = model_.type(values_[index]).element == DataType::Float16;
      finding.own = deviation_of(kept.values(), expected, kept.storage(), model_overflows);
      // Rounding that the model itself asks for is no error.
      if (const Type& type = model_.type(values_[index]);
          !same_storage(type, cut_.graph().type(values_[index])))
        finding.own.error = deviation_of(kept.values(), decode(encode(expected, type), type)).error;
      if (is_float(expected.type())) finding.limit = finding.rounding.first_limit();
      if (!finding.own.unexplained.is_within(finding.limit) && is_well_formed(finding.own))
        doubtful_[index] = expected;
    });
  }

  const Graph& model_;
  const CutModel& cut_;
  const ObservedRun& run_;
  const VerifyOptions& options_;
  std::vector<Finding>& findings_;
  std::vector<ValueId> values_;
  /// The expected values of those that are beyond their first limit.
  std::vector<std::optional<Tensor>> doubtful_;
};

void judge(const CutModel& cut, const ObservedRun& run, std::vector<Finding>& findings) {
  const bool given_nan =
      std::ranges::any_of(run.inputs, [](const Tensor& input) { return !is_all_finite(input); });
  // Whether each holds what no kernel can be expected to carry exactly: kernels may spread it.
  std::vector<bool> spoilt;
  for (Finding& finding : findings) {
    const Checkpoint& checkpoint = *finding.checkpoint;
    const Deviation& own = finding.own;
    const bool is_tainted = std::ranges::any_of(checkpoint.reads, [&](int read) { return spoilt[read]; });
    const bool may_spread = is_tainted || (given_nan && own.both_nan.count > 0);
    const bool count_may_differ = own.shape != own.expected_shape &&
                                  finding.rounding.bits < Rounding::kSingleBits &&
                                  has_size_from_data(cut.graph(), checkpoint.value);
    if (may_spread &&
        (!is_well_formed(own) || own.both_nan.count > 0 || !own.unexplained.is_within(finding.limit))) {
      finding.verdict = Verdict::Tainted;
    } else if (count_may_differ) {
      finding.verdict = Verdict::NotChecked;
    } else if (own.not_finite.count > 0) {
      finding.verdict = Verdict::NotFinite;
      finding.largest_operand = largest_operand(cut, checkpoint);
    } else if (own.wrongly_finite.count > 0 || !own.unexplained.is_within(finding.limit)) {
      finding.verdict = Verdict::Wrong;
    }
    spoilt.push_back(
        (is_tainted || given_nan || finding.verdict == Verdict::NotFinite || own.both_nan.count > 0) &&
        !is_all_finite(checkpoint.kept->values()));
  }
}

bool is_fault(Verdict verdict) { return verdict == Verdict::Wrong || verdict == Verdict::NotFinite; }

std::vector<LayerCheck> layer_checks(const std::vector<Layer>& layers, const std::vector<Finding>& findings) {
  std::vector<LayerCheck> checks;
  for (const Layer& layer : layers) checks.push_back({layer});
  const auto fill = [](LayerCheck& check, const Finding& finding, bool is_shared) {
    check = {std::move(check.layer),         finding.verdict,
             finding.checkpoint->kept->name, is_shared,
             finding.own.strict_error(),     finding.total.strict_error()};
  };
  // Of a layer's several results, the first wrong one stands for it, or else the one with the largest error.
  for (const Finding& finding : findings) {
    if (finding.layer < 0) continue;
    LayerCheck& check = checks[finding.layer];
    if (check.tensor.empty() ||
        (!is_fault(check.verdict) && (is_fault(finding.verdict) || finding.own.error > check.own_error)))
      fill(check, finding, false);
  }
  for (const Finding& finding : findings)
    for (const int index : finding.layers)
      if (checks[index].tensor.empty()) fill(checks[index], finding, true);

  // A conversion stands for none of the model's nodes, and is checked with the first layer that reads it.
  std::map<std::string_view, const LayerCheck*> readers;
  for (std::size_t i = checks.size(); i-- > 0;) {
    LayerCheck& check = checks[i];
    for (const LayerTensor& output : check.layer.outputs) {
      if (!check.tensor.empty() || !readers.contains(output.name)) continue;
      const LayerCheck& reader = *readers[output.name];
      check.verdict = reader.verdict;
      check.tensor = reader.tensor;
      check.is_shared = !reader.tensor.empty();
      check.own_error = reader.own_error;
      check.total_error = reader.total_error;
    }
    for (const LayerTensor& input : check.layer.inputs) readers[input.name] = &check;
  }
  return checks;
}

double default_tolerance(const std::vector<Finding>& findings) {
  double tolerance = 1e-3;
  for (const Finding& finding : findings) {
    if (finding.rounding.bits < Rounding::kSingleBits) tolerance = std::max(tolerance, 2e-2);
    if (finding.rounding.bits < Rounding::kHalfBits) tolerance = std::max(tolerance, 0.1);
    if (finding.rounding.int8_products || finding.rounding.bits < Rounding::kBFloatBits ||
        finding.checkpoint->kept->quantization)
      tolerance = 0.5;
  }
  return tolerance;
}

}  // namespace

Verification check_run(const Graph& model, const ObservedRun& run, const VerifyOptions& options) {
  const CutModel cut(model, run);
  std::vector<Finding> findings = match_layers(cut, run.layers);
  const std::vector<double> output_errors = Measurer(model, cut, run, options, findings).measure();
  judge(cut, run, findings);

  Verification result{.against = options.against,
                      .precision = run.options.precision,
                      .is_seeded = run.is_seeded,
                      .layers = layer_checks(run.layers, findings)};
  const double tolerance = options.tolerance > 0 ? options.tolerance : default_tolerance(findings);
  for (std::size_t i = 0; i < output_errors.size(); ++i)
    result.outputs.push_back({model.outputs()[i].name, output_errors[i], tolerance});
  diagnose(model, run, findings, options, result);
  return result;
}

}  // namespace pumice::verifying
