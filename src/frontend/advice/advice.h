// The findings of `explain`.
#pragma once

#include "frontend/advice/planned_again.h"
#include "report/summary.h"

namespace pumice::advice {

using report::Explanation;
using report::Finding;
using report::total_ms;

/// A cost below this share of the engine's time is no finding.
constexpr double kNegligibleShare = 0.005;

/// It gives the layers the decisions that follow from their times and weights, and gathers the findings.
void add_findings(Explanation& explanation);

/// Those of a layer's widths that leave a tile part empty, each with the nearest that do not, and their cost.
/// Its outputs count only if it `feeds_weights`.
std::optional<Decision> odd_widths_decision(const Layer& layer, const Explanation& explanation,
                                            bool feeds_weights);
/// What the advice on such a layer has `pumice prune` do.
PruneOptions aligning_options(const Layer& layer);

/// Gives a decision to each layer that computes or reads filters that are near zero.
void note_dead_filters(Explanation& explanation, const Replanner& replanner);

/// Adds, to each decision that advises mending a layer's 2:4 pattern, what that would gain. For a GPU it
/// plans the model again with the pattern forced.
void predict_sparse_gains(Explanation& explanation, const Replanner& replanner);

/// What the next narrower precision would gain on a GPU or a DLA, from planning the model in it: FP16 for
/// FP32 and TF32, and INT8 for FP16. Nothing if that is little.
std::optional<Finding> precision_finding(const Explanation& explanation, const Replanner& replanner);

/// Where the finding's advice can be planned, its cost becomes what that gains.
void price_advice(Finding& finding, const Explanation& explanation, const Replanner& replanner);

}  // namespace pumice::advice
