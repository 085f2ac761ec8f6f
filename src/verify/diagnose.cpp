#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "base/text.h"
#include "verify/findings.h"
#include "verify/selections.h"

namespace pumice::verifying {
namespace {

constexpr std::size_t kMostFlagsInAFix = 4;
/// Errors grow by less than this from one ordinary layer to the next.
constexpr double kLeastMagnification = 8;

std::string position_text(std::int64_t position, const Ints& shape) {
  std::vector<std::string> parts(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0; position /= shape[axis])
    parts[axis] = std::to_string(position % shape[axis]);
  return fmt::format("[{}]", join(parts, ", "));
}

std::string example_text(const Examples& example, const Ints& shape) {
  return fmt::format("at {} it is {:.6g}, and should be {:.6g}", position_text(example.position, shape),
                     example.actual, example.expected);
}

/// As a shell takes them.
std::string flags_text(std::span<const std::string> words) {
  std::vector<std::string> quoted;
  for (const std::string& word : words) {
    std::string text;
    for (const char letter : printable(word)) text += letter == '\'' ? "'\\''" : std::string(1, letter);
    const bool is_plain =
        word.find_first_not_of("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_=/.:") ==
        std::string::npos;
    quoted.push_back(is_plain ? text : "'" + text + "'");
  }
  return join(quoted, " ");
}

class Diagnosis {
 public:
  Diagnosis(const Graph& model, const ObservedRun& run, const std::vector<Finding>& findings,
            const VerifyOptions& options, Verification& result)
      : model_(model),
        run_(run),
        findings_(findings),
        options_(options),
        result_(result),
        selections_(model) {}

  std::optional<Fault> first_fault() {
    const Finding* first = nullptr;
    for (const Finding& finding : findings_) {
      const bool is_fault = finding.verdict == Verdict::Wrong || finding.verdict == Verdict::NotFinite;
      if (is_fault && (first == nullptr || (finding.layer >= 0 && finding.layer < first->layer)))
        first = &finding;
    }
    if (first != nullptr) return first->verdict == Verdict::Wrong ? wrong_layer(*first) : not_finite(*first);
    if (std::optional<Fault> fault = memory_reuse()) return fault;
    if (std::optional<Fault> fault = nan_in_outputs()) return fault;
    return drift();
  }

 private:
  const std::string& tensor_of(const Finding& finding) const { return finding.checkpoint->kept->name; }

  std::string subject(const Finding& finding) const {
    if (finding.layer >= 0) return "the layer " + in_quotes(run_.layers[finding.layer].name);
    return "the node " + in_quotes(model_.node(finding.checkpoint->nodes.back()).origin.name());
  }

  std::vector<std::string> flags_for(const std::string& flag, const std::set<int>& layers,
                                     std::string_view value) const {
    std::vector<std::string> words;
    std::set<std::string_view> named;
    for (const int index : layers) {
      const std::vector<std::string>& nodes = run_.layers[index].nodes;
      if (!nodes.empty() && named.insert(nodes.front()).second)
        words.insert(words.end(), {flag, fmt::format("{}={}", nodes.front(), value)});
    }
    return words;
  }

  /// A tensor is stored wide only if those that write it and those that read it all are.
  void add_writers_and_readers(const Finding& finding, std::set<int>& layers) const {
    layers.insert(finding.layers.begin(), finding.layers.end());
    const int index = static_cast<int>(&finding - findings_.data());
    for (const Finding& later : findings_)
      if (std::ranges::binary_search(later.checkpoint->reads, index))
        layers.insert(later.layers.begin(), later.layers.end());
  }

  /// Flags under which another kernel runs the layer.
  std::vector<std::string> detour(const Finding& finding) const {
    if (finding.layer < 0) return {};
    const Layer& layer = run_.layers[finding.layer];
    const std::set<int> layers(finding.layers.begin(), finding.layers.end());
    if (layer.device == Device::Dla) return flags_for("--layer-device", layers, "gpu");
    if (layer.sparsity && layer.sparsity->used) return {"--sparsity", "off"};
    if (layer.precision == "fp16" || layer.precision == "tf32" || layer.precision == "int8")
      return flags_for("--layer-precision", layers, "fp32");
    if (layer.device == Device::Cuda) return {"--device", "cpu"};
    return {};
  }

  Fault kernel_fault(std::string id, const Finding& finding, std::string why) const {
    Fault fault{std::move(id), finding.layer, std::move(why), {}, detour(finding)};
    const auto is_custom = [&](NodeId node) { return model_.node(node).as<Custom>() != nullptr; };
    if (!options_.model.empty()) {
      fault.fix = fmt::format("if the engine was not built from {}, build it again; otherwise ",
                              in_quotes(options_.model));
    }
    fault.fix += std::ranges::any_of(finding.checkpoint->nodes, is_custom)
                     ? "make the plugin's CUDA source agree with its CPU function"
                     : "report this fault in Pumice, with the model";
    if (!fault.flags.empty())
      fault.fix += "; until then, " + flags_text(fault.flags) + " runs it another way";
    return fault;
  }

  Fault wrong_layer(const Finding& finding) const {
    const Deviation& own = finding.own;
    const std::string tensor = in_quotes(tensor_of(finding));
    std::string facts;
    if (own.shape != own.expected_shape) {
      facts = fmt::format("{} is {}, and should be {}", tensor, shape_text(own.shape),
                          shape_text(own.expected_shape));
    } else if (own.wrongly_finite.count > 0) {
      facts = fmt::format("{} has a number for a NaN or an infinity: {}", tensor,
                          example_text(own.wrongly_finite, own.shape));
    } else if (!is_float(finding.checkpoint->kept->storage().computed_as())) {
      facts = fmt::format("{} of the {} elements of {} differ: {}", own.worst.count, element_count(own.shape),
                          tensor, example_text(own.worst, own.shape));
    } else if (own.unexplained.whole > finding.limit.whole) {
      facts = fmt::format("{} is off by {:.1e}, of which rounding explains at most {:.1e}; {}", tensor,
                          own.error, std::max(own.error - own.unexplained.whole, 0.0) + finding.limit.whole,
                          example_text(own.worst, own.shape));
    } else {
      facts = fmt::format("most of {} is right, but {}", tensor, example_text(own.worst, own.shape));
    }
    return kernel_fault(
        "wrong-layer", finding,
        fmt::format("{} is the first that goes wrong. Given what it was given, {}", subject(finding), facts));
  }

  Fault not_finite(const Finding& finding) const {
    const Deviation& own = finding.own;
    const std::string facts = fmt::format(
        "{} of the {} elements of {} are not finite: {}", own.not_finite.count, element_count(own.shape),
        in_quotes(tensor_of(finding)), example_text(own.not_finite, own.shape));
    const bool stores_half = finding.checkpoint->kept->stored.type() == DataType::Float16;
    const bool overflows = stores_half && own.largest_expected > kLargestHalf;
    if (!overflows &&
        (finding.rounding.bits != Rounding::kHalfBits || finding.largest_operand <= kLargestHalf))
      return kernel_fault(
          "not-finite", finding,
          fmt::format("{} is the first that makes a NaN or an infinity. {}", subject(finding), facts));

    std::set<int> layers(finding.layers.begin(), finding.layers.end());
    for (const Finding& other : findings_)
      if (other.total.largest_expected > kLargestHalf) add_writers_and_readers(other, layers);
    Fault fault{"overflow",
                finding.layer,
                fmt::format("{} is the first that overflows: it {} {:.3g}, and FP16 ends at 65504. {}",
                            subject(finding), overflows ? "reaches" : "works with",
                            overflows ? own.largest_expected : finding.largest_operand, facts),
                {},
                flags_for("--layer-precision", layers, "fp32")};
    fault.fix = fault.flags.size() <= 2 * kMostFlagsInAFix
                    ? fmt::format("build with {}, or with --data and samples like these inputs",
                                  flags_text(fault.flags))
                    : fmt::format(
                          "build with --data and samples like these inputs, or keep {} layers in FP32 with "
                          "the flags that --json lists",
                          fault.flags.size() / 2);
    return fault;
  }

  /// Sums in another order, as from atomic adds, move an output less than this.
  double repeat_tolerance() const {
    if (run_.is_rebuilt) return result_.outputs.front().tolerance;
    double tolerance = Rounding().first_limit().whole;
    for (const Finding& finding : findings_)
      tolerance = std::max(tolerance, finding.rounding.first_limit().whole);
    return tolerance;
  }

  std::optional<Fault> memory_reuse() const {
    for (const std::vector<Tensor>& outputs : run_.ordinary_outputs) {
      for (std::size_t i = 0; i < outputs.size(); ++i) {
        const Type& type = model_.type(model_.outputs()[i].value);
        const double error =
            deviation_of(decode(outputs[i], type), decode(run_.outputs[i], type)).strict_error();
        if (error <= (is_float(type.computed_as()) || run_.is_rebuilt ? repeat_tolerance() : 0)) continue;
        return Fault{
            "memory-reuse",
            -1,
            fmt::format("every layer is right when it is checked, but in an ordinary run, where layers reuse "
                        "memory, the output {} differs from that by {:.1e}",
                        in_quotes(model_.outputs()[i].name), error),
            "report this fault in Pumice, with the model; until then, --check-bounds gives every tensor "
            "memory of its own",
            {"--check-bounds"}};
      }
    }
    return std::nullopt;
  }

  std::optional<Fault> nan_in_outputs() {
    if (std::ranges::none_of(run_.outputs, has_nan) || std::ranges::any_of(run_.inputs, has_nan))
      return std::nullopt;
    // A layer may be right to make a NaN of what it was given, where the whole model makes none.
    const auto first = std::ranges::find_if(findings_, [](const Finding& finding) {
      return finding.own.both_nan.count > 0 &&
             (finding.total.both_nan.count > 0 || finding.total.not_finite.count > 0);
    });
    if (first == findings_.end()) return std::nullopt;
    if (first->layer >= 0) result_.layers[first->layer].verdict = Verdict::NotFinite;
    if (first->total.both_nan.count == 0) return nan_from_rounding(*first);
    return Fault{
        "not-finite", first->layer,
        fmt::format("{} is the first that makes a NaN, in {} at {}. The model itself does so on these inputs",
                    subject(*first), in_quotes(tensor_of(*first)),
                    position_text(first->own.both_nan.position, first->own.shape)),
        run_.is_seeded
            ? "give real inputs with --input, as seeded ones may be outside what the model takes"
            : "check the inputs' preprocessing, and the model's weights; no build flag changes it"};
  }

  Fault nan_from_rounding(const Finding& finding) const {
    Fault fault{
        "not-finite", finding.layer,
        fmt::format("{} is the first that makes a NaN, in {}: {}. The model does not do so on these inputs: "
                    "the cause is the rounding of what the layer reads",
                    subject(finding), in_quotes(tensor_of(finding)),
                    example_text(finding.total.not_finite, finding.total.shape))};
    suggest_exact_inputs(finding, fault);
    return fault;
  }

  /// Sets the flags that keep in FP32 the finding's layers, and all the inexact ones before them.
  void suggest_exact_inputs(const Finding& finding, Fault& fault) const {
    std::set<int> layers, seen{static_cast<int>(&finding - findings_.data())};
    add_writers_and_readers(finding, layers);
    for (int index = *seen.begin(); index >= 0; --index) {
      if (!seen.contains(index)) continue;
      for (const int read : findings_[index].checkpoint->reads)
        if (findings_[read].total.strict_error() > Rounding().first_limit().whole && seen.insert(read).second)
          add_writers_and_readers(findings_[read], layers);
    }
    fault.flags = flags_for("--layer-precision", layers, "fp32");
    fault.fix =
        fault.flags.size() <= 4 * kMostFlagsInAFix
            ? fmt::format("build with {} and verify again", flags_text(fault.flags))
            : fmt::format("keep {} layers in FP32 with the flags that --json lists", fault.flags.size() / 2);
  }

  /// The largest total error of the scores and boxes that TopK and NonMaxSuppression rank.
  double error_before_ranking() const {
    double error = 0;
    for (const Finding& finding : findings_) {
      if (std::ranges::none_of(finding.checkpoint->nodes,
                               [&](NodeId id) { return is_ranking(model_.node(id)); }))
        continue;
      for (const int read : finding.checkpoint->reads)
        if (!selections_.is_ranked(findings_[read].checkpoint->value))
          error = std::max(error, findings_[read].total.strict_error());
    }
    return error;
  }

  std::optional<Fault> drift() {
    const bool is_asked_for = options_.tolerance > 0;
    const OutputCheck* worst = nullptr;
    bool fails = false;
    for (std::size_t i = 0; i < result_.outputs.size(); ++i) {
      const OutputCheck& output = result_.outputs[i];
      const ValueId value = model_.outputs()[i].value;
      // Indices and detections jump with the least rounding.
      const bool is_smooth = is_float(model_.type(value).computed_as()) &&
                             !has_size_from_data(model_, value) && !selections_.is_chosen(value);
      const bool has_real_inputs = !run_.is_seeded && std::ranges::all_of(run_.inputs, is_all_finite);
      if (output.error <= output.tolerance) continue;
      if (selections_.is_ranked(value) && error_before_ranking() <= output.tolerance) {
        result_.notes.push_back(
            fmt::format("the output {} differs by {:.1e}, but near ties change which rows come first; what "
                        "they are ranked "
                        "by is off by only {:.1e}",
                        in_quotes(output.name), output.error, error_before_ranking()));
        continue;
      }
      const bool counts = is_asked_for || (has_real_inputs && (is_smooth || selections_.is_ranked(value)));
      if (worst == nullptr || std::pair(counts, output.error) > std::pair(fails, worst->error)) {
        worst = &output;
        fails = counts;
      }
    }
    if (worst == nullptr) return std::nullopt;
    std::string why = fmt::format(
        "every layer is right for its precision, but the output {} is off by {:.1e}, which is beyond {:.1e}",
        in_quotes(worst->name), worst->error, worst->tolerance);
    if (!fails) {
      result_.notes.push_back(
          why + (run_.is_seeded ? "; seeded inputs say little about accuracy, so give real ones with --input"
                                : "; such an output jumps with the least rounding, so it fails only a "
                                  "--tolerance that is given"));
      return std::nullopt;
    }
    return blame_rounding(std::move(why));
  }

  const Finding* least_exact_read(const Finding& finding) const {
    const Finding* worst = nullptr;
    for (const int read : finding.checkpoint->reads)
      if (worst == nullptr || findings_[read].total.error > worst->total.error) worst = &findings_[read];
    // A view is no layer, and rounds nothing.
    return worst != nullptr && worst->layer < 0 ? least_exact_read(*worst) : worst;
  }

  /// How much of its total error is neither its own nor as large in what it reads.
  double magnified_error(const Finding& finding) const {
    const Finding* read = least_exact_read(finding);
    const ValueId value = finding.checkpoint->value;
    if (read == nullptr || finding.layer < 0 || selections_.is_chosen(value) ||
        !is_float(model_.type(value).computed_as()) ||
        !(finding.total.error > kLeastMagnification * read->total.error))
      return 0;
    return finding.total.error - finding.own.error - read->total.error;
  }

  Fault blame_magnified_rounding(const Finding& magnifier, std::string why) {
    const Finding& read = *least_exact_read(magnifier);
    result_.layers[read.layer].verdict = Verdict::Imprecise;
    why += fmt::format(
        ". Most is lost in the rounding of {}, the result of {}: {} magnifies its error from {:.1e} to "
        "{:.1e}",
        in_quotes(tensor_of(read)), subject(read), subject(magnifier), read.total.error,
        magnifier.total.error);
    Fault fault{"imprecise", read.layer, std::move(why)};
    suggest_exact_inputs(magnifier, fault);
    fault.fix += ", or allow more with --tolerance";
    return fault;
  }

  Fault blame_rounding(std::string why) {
    const auto loss = [](const Finding& finding) {
      return std::isfinite(finding.own.error) && finding.layer >= 0 ? finding.own.error : 0;
    };
    const auto found = std::ranges::max_element(findings_, {}, loss);
    if (found == findings_.end() || loss(*found) == 0)
      return {"imprecise", -1, why, "allow more with --tolerance"};
    const Finding& magnifier =
        *std::ranges::max_element(findings_, {}, [&](const Finding& each) { return magnified_error(each); });
    if (magnified_error(magnifier) > loss(*found) && found->rounding.bits < Rounding::kSingleBits)
      return blame_magnified_rounding(magnifier, std::move(why));
    const Finding& finding = *found;
    result_.layers[finding.layer].verdict = Verdict::Imprecise;
    why += fmt::format(". Most is lost in {}, whose own error in {} is {:.1e}", subject(finding),
                       in_quotes(tensor_of(finding)), finding.own.error);
    const std::int64_t count = element_count(finding.own.shape);
    const bool clips = finding.own.clipped * 100 > count;
    if (clips)
      why += fmt::format(": {} of its {} elements are beyond the range of its INT8 scale",
                         finding.own.clipped, count);

    Fault fault{"imprecise", finding.layer, std::move(why)};
    const bool is_int8 = finding.rounding.int8_products || finding.checkpoint->kept->quantization;
    if (finding.rounding.bits == Rounding::kSingleBits && !is_int8) {
      fault.fix =
          "it is FP32 already, so the model magnifies any rounding on these inputs; allow more with "
          "--tolerance";
      return fault;
    }
    std::set<int> layers;
    add_writers_and_readers(finding, layers);
    fault.flags = flags_for("--layer-precision", layers, is_int8 ? "fp16" : "fp32");
    fault.fix = fmt::format("{}build with {} and verify again, or allow more with --tolerance",
                            clips ? "calibrate on data like these inputs, or " : "", flags_text(fault.flags));
    return fault;
  }

  const Graph& model_;
  const ObservedRun& run_;
  const std::vector<Finding>& findings_;
  const VerifyOptions& options_;
  Verification& result_;
  Selections selections_;
};

}  // namespace

void diagnose(const Graph& model, const ObservedRun& run, const std::vector<Finding>& findings,
              const VerifyOptions& options, Verification& result) {
  result.fault = Diagnosis(model, run, findings, options, result).first_fault();
}

}  // namespace pumice::verifying
