// How each layer of an engine runs, and what costs the most.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/plan.h"
#include "pumice/engine.h"
#include "report/model_nodes.h"

namespace pumice::report {

enum class Bound : std::uint8_t { Compute, Memory, Launch };
std::string_view name_of(Bound bound);

/// The least that a layer can take under each of a device's limits.
struct LayerLimits {
  double compute_ms = 0, memory_ms = 0, launch_ms = 0;
};
LayerLimits limits_of(const Layer& layer, const Roofline& roofline);
Bound bound_of(const Layer& layer, const Roofline& roofline);
/// The share of the kernel's arithmetic that is padding.
double padding_share(const Layer& layer);

/// One cause, over all the layers that it affects.
struct Finding {
  /// `why` and `fix` are those of the layer where it costs most, and `cost_ms` is what the fix gains where
  /// that has been planned, and otherwise the sum over all of them.
  Decision decision;
  /// Costliest first. There is none for a finding about the model as a whole.
  std::vector<std::size_t> layers;
  /// The model has been planned with the fix, and was no faster.
  bool gains_nothing = false;
};

struct Explanation {
  Engine engine;
  /// The engine's, with any times that were measured since, and with what follows from those times.
  std::vector<Layer> layers;
  Roofline roofline;
  ModelNodes nodes;
  /// Costliest first.
  std::vector<Finding> findings;
  /// Of the whole engine, if it was run.
  std::optional<double> run_ms;
};

/// That of the layer's device.
const Roofline& roofline_of(const Explanation& explanation, const Layer& layer);
/// It says how this machine built the engine, and nothing of the model.
bool is_about_machine(const Finding& finding);

/// A few words for a finding. A rare rule has none.
std::string_view finding_title(const std::string& rule);
/// The findings, then a row for each layer.
std::string explanation_text(const Explanation& explanation);
/// Everything about the layers that have this name, or an ONNX node or an output of this name.
std::string layer_story(const Explanation& explanation, const std::string& name);
std::string explanation_json(const Explanation& explanation);
/// One page that needs no other file.
std::string explanation_html(const Explanation& explanation, const std::string& title);

/// docs/rules.md.
std::string rules_markdown();

}  // namespace pumice::report
