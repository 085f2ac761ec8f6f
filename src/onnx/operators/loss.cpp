// The losses, which models that score their own output keep.
#include "onnx/operator_table.h"

namespace pumice::onnx {
namespace {

/// log_probabilities are [N, C, ...], and the labels [N, ...].
Array negative_log_likelihood(const Call& c, Array log_probabilities) {
  const Dim classes = log_probabilities.dim(1);
  Shape shape = log_probabilities.shape();
  shape.erase(shape.begin() + 1);
  const Array labels = conform(c.indices(1), shape);

  const auto weighted = [&](bool is_loss) {
    Formula f(c.builder);
    Scalars at = f.coordinates(labels.rank());
    const Scalar given = cast(f.at(labels, at), DataType::Int64);
    const Scalar is_ignored = c.attribute("ignore_index")
                                  ? equal(given, f.integer(c.integer("ignore_index"), DataType::Int64))
                                  : f.integer(0, DataType::Bool);
    const Scalar label = f.checked_index(select(is_ignored, 0, given), classes);
    Scalar value = c.has(2) ? f.at(conform(c.like(2, c.input(0)), {classes}), {label})
                            : f.real(1, log_probabilities.element());
    at.insert(at.begin() + 1, label);
    if (is_loss) value = -f.at(log_probabilities, at) * value;
    return f.loops(shape, select(is_ignored, 0, value));
  };
  const auto total = [&](Array x) { return to_scalar(reduce(x, Reducer::Sum, axis_range(0, x.rank()))); };
  const std::string_view reduction = c.choice("reduction", {"mean", "sum", "none"});
  const Array losses = weighted(true);
  if (reduction == "none") return losses;
  return reduction == "sum" ? total(losses) : binary(ScalarOp::Div, total(losses), total(weighted(false)));
}

Results lower_likelihood_loss(Call& c) { return negative_log_likelihood(c, c.floats(0)); }

Results lower_cross_entropy_loss(Call& c) {
  const Array log_probabilities = c.builder.add(Softmax{1, true}, {c.floats(0)});
  return Arrays{negative_log_likelihood(c, log_probabilities), log_probabilities};
}

}  // namespace

Operators loss_operators() {
  return {
      {"NegativeLogLikelihoodLoss", 12, lower_likelihood_loss},
      {"SoftmaxCrossEntropyLoss", 12, lower_cross_entropy_loss},
  };
}

}  // namespace pumice::onnx
