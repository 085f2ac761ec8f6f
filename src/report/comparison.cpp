#include "report/comparison.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "base/disjoint_sets.h"
#include "base/text.h"
#include "report/summary.h"
#include "report/table.h"

namespace pumice::report {
namespace {

constexpr std::size_t kMatchesShown = 15, kOddLayersShown = 8;

std::vector<std::size_t> layers_with_weights(const std::vector<Layer>& layers) {
  std::vector<std::size_t> indices;
  for (std::size_t i = 0; i < layers.size(); ++i) {
    if (layers[i].output_channels != 0) indices.push_back(i);
  }
  return indices;
}

/// By the names of their nodes. Two exports may name them differently, and then layers with weights go in
/// order.
DisjointSets line_up_layers(const std::vector<Layer>& first, const std::vector<Layer>& second) {
  std::multimap<std::string, std::size_t> first_by_node;
  for (std::size_t i = 0; i < first.size(); ++i) {
    for (const std::string& node : first[i].nodes) first_by_node.emplace(node, i);
  }
  DisjointSets by_name(first.size() + second.size());
  std::size_t named_alike = 0;
  for (std::size_t j = 0; j < second.size(); ++j) {
    bool is_matched = false;
    for (const std::string& node : second[j].nodes) {
      for (auto [at, end] = first_by_node.equal_range(node); at != end; ++at, is_matched = true)
        by_name.unite(at->second, first.size() + j);
    }
    named_alike += is_matched ? 1 : 0;
  }
  const std::vector<std::size_t> ours = layers_with_weights(first), theirs = layers_with_weights(second);
  if (2 * named_alike >= std::min(first.size(), second.size()) || ours.size() != theirs.size())
    return by_name;
  DisjointSets by_order(first.size() + second.size());
  for (std::size_t i = 0; i < ours.size(); ++i) by_order.unite(ours[i], first.size() + theirs[i]);
  return by_order;
}

const Layer& busiest_layer(const std::vector<Layer>& layers, const std::vector<std::size_t>& indices) {
  return layers[*std::max_element(indices.begin(), indices.end(), [&](std::size_t a, std::size_t b) {
    return layers[a].operations < layers[b].operations;
  })];
}

bool differ_only_in_channels(const Layer& a, const Layer& b) {
  if (a.outputs.empty() || b.outputs.empty()) return false;
  Ints ours = a.outputs.front().shape;
  const Ints& theirs = b.outputs.front().shape;
  if (ours.size() != 4 || theirs.size() != 4) return false;
  if (ours == theirs) return a.sparsity && (!a.window || !b.window || a.window->size == b.window->size);
  ours[1] = theirs[1];
  return ours == theirs;
}

std::pair<std::string, std::string> cause_of_difference(const Layer& a, const Layer& b,
                                                        const LayerMatch& match) {
  const auto change = [](const auto& from, const auto& to) { return fmt::format("{} -> {}", from, to); };
  const auto density = [](const Layer& layer) {
    return layer.sparsity && layer.sparsity->used ? "2:4" : "dense";
  };
  const auto widths = [](const Layer& layer) {
    return fmt::format("{}x{}", layer.input_channels, layer.output_channels);
  };
  const std::string work =
      fmt::format("{:.2f} times the useful work", b.operations / std::max(a.operations, 1.0));
  if (a.device != b.device) return {"device", change(name_of(a.device), name_of(b.device))};
  if (a.precision != b.precision) return {"precision", change(a.precision, b.precision)};
  if (std::string_view(density(a)) != density(b)) return {"sparsity", change(density(a), density(b))};
  const auto copies = [](const Layer& layer) {
    return std::count_if(layer.decisions.begin(), layer.decisions.end(),
                         [](const Decision& decision) { return decision.rule == "dla-border"; });
  };
  if (copies(a) != copies(b)) return {"DLA borders", change(copies(a), copies(b)) + " copied by the GPU"};
  const std::string padding =
      fmt::format("padding {:.0f}% -> {:.0f}%", 100 * padding_share(a), 100 * padding_share(b));
  if (widths(a) != widths(b))
    return {"widths", fmt::format("{}, {}, {}", change(widths(a), widths(b)), work, padding)};
  if (a.operations != b.operations && differ_only_in_channels(a, b)) {
    // A kernel that spans several convolutions may have narrowed only within.
    return {"widths", a.sparsity ? fmt::format("{}, {}", work, padding)
                                 : change(a.outputs.front().shape[1], b.outputs.front().shape[1])};
  }
  if (a.operations != b.operations) return {"shapes", work};
  if (match.layers[0].size() != match.layers[1].size())
    return {"fusion", change(match.layers[0].size(), counted(match.layers[1].size(), "layer"))};
  if (a.kernel != b.kernel) return {"kernel", change(a.kernel, b.kernel)};
  return {"same kernel", ""};
}

void describe_match(LayerMatch& match, const Explanation& one, const Explanation& other) {
  const std::vector<Layer>&first = one.layers, &second = other.layers;
  if (match.layers[0].empty() || match.layers[1].empty()) {
    const bool in_first = match.layers[1].empty();
    const Layer& layer = in_first ? first[match.layers[0].front()] : second[match.layers[1].front()];
    match.name = (in_first ? one : other).nodes.label(layer);
    match.cause = in_first ? "only in first" : "only in second";
    match.detail = layer.operation;
    return;
  }
  const Layer& layer = busiest_layer(first, match.layers[0]);
  match.name = one.nodes.label(layer);
  std::tie(match.cause, match.detail) =
      cause_of_difference(layer, busiest_layer(second, match.layers[1]), match);
}

std::string microseconds_change(double ms) { return fmt::format("{:+.1f}", 1000 * ms); }

std::string causes_text(const std::vector<LayerMatch>& matches) {
  std::map<std::string, std::pair<double, int>> totals;
  for (const LayerMatch& match : matches) {
    totals[match.cause].first += match.difference_ms();
    ++totals[match.cause].second;
  }
  std::vector<std::pair<std::string, std::pair<double, int>>> causes(totals.begin(), totals.end());
  std::sort(causes.begin(), causes.end(),
            [](const auto& a, const auto& b) { return std::abs(a.second.first) > std::abs(b.second.first); });
  std::vector<std::vector<std::string>> rows;
  for (const auto& [cause, total] : causes)
    rows.push_back({cause, microseconds_change(total.first), std::to_string(total.second)});
  return table_text({{"what differs"}, {"us", Align::Right}, {"places", Align::Right}}, rows);
}

std::string matches_text(const std::vector<LayerMatch>& matches) {
  std::vector<std::vector<std::string>> rows;
  for (const LayerMatch& match : std::span(matches).first(std::min(matches.size(), kMatchesShown))) {
    rows.push_back({match.name, fmt::format("{:.1f}", 1000 * match.time_ms[0]),
                    fmt::format("{:.1f}", 1000 * match.time_ms[1]),
                    microseconds_change(match.difference_ms()),
                    match.cause + (match.detail.empty() ? "" : ": ") + match.detail});
  }
  const std::string table = table_text({{"ONNX nodes"},
                                        {"first", Align::Right},
                                        {"second", Align::Right},
                                        {"us", Align::Right},
                                        {"what differs"}},
                                       rows);
  return rows.size() == matches.size()
             ? table
             : table + fmt::format("--json also has {}.\n",
                                   counted(matches.size() - rows.size(), "smaller difference"));
}

std::string odd_layers_text(const Explanation& explanation, std::string_view which) {
  const auto finding = std::find_if(explanation.findings.begin(), explanation.findings.end(),
                                    [](const Finding& found) { return found.decision.rule == "odd-widths"; });
  if (finding == explanation.findings.end()) return "";
  std::string text = fmt::format(
      "\nIn the {}, the widths of {} waste a tile, which costs about {} (estimated). The costliest:\n", which,
      counted(finding->layers.size(), "layer"), time_text(finding->decision.cost_ms));
  for (const std::size_t index :
       std::span(finding->layers).first(std::min(finding->layers.size(), kOddLayersShown))) {
    const Layer& layer = explanation.layers[index];
    const auto odd = std::find_if(layer.decisions.begin(), layer.decisions.end(),
                                  [](const Decision& decision) { return decision.rule == "odd-widths"; });
    text += paragraph("  ", fmt::format("{}: {}", in_quotes(explanation.nodes.label(layer)), odd->why));
  }
  return text + paragraph("  fix: ", finding->decision.fix);
}

}  // namespace

Comparison compare(Explanation first, Explanation second) {
  DisjointSets sets = line_up_layers(first.layers, second.layers);
  std::map<std::size_t, LayerMatch> by_root;
  std::size_t number = 0;
  for (const int side : {0, 1}) {
    const std::vector<Layer>& layers = side == 0 ? first.layers : second.layers;
    for (std::size_t i = 0; i < layers.size(); ++i) {
      LayerMatch& match = by_root[sets.root(number++)];
      match.layers[side].push_back(i);
      match.time_ms[side] += layers[i].time_ms;
    }
  }
  std::vector<LayerMatch> matches;
  for (auto& [root, match] : by_root) describe_match(matches.emplace_back(std::move(match)), first, second);
  std::stable_sort(matches.begin(), matches.end(), [](const LayerMatch& a, const LayerMatch& b) {
    return std::abs(a.difference_ms()) > std::abs(b.difference_ms());
  });
  return {std::move(first), std::move(second), std::move(matches)};
}

std::string comparison_text(const Comparison& comparison, const std::array<std::string, 2>& titles) {
  const auto row = [](std::string side, const std::string& title, const Explanation& explanation) {
    return std::vector<std::string>{std::move(side),
                                    title,
                                    engine_headline(explanation.engine),
                                    counted(explanation.layers.size(), "layer"),
                                    time_text(total_ms(explanation.layers)),
                                    std::string(time_source(explanation.layers))};
  };
  std::string text = table_text({{}, {}, {}, {}, {}, {}}, {row("first", titles[0], comparison.first),
                                                           row("second", titles[1], comparison.second)});
  const double first = total_ms(comparison.first.layers), second = total_ms(comparison.second.layers);
  if (first > 0) {
    text +=
        fmt::format("The second takes {} {}, or {:.2f} times as long.\n", time_text(std::abs(second - first)),
                    second > first ? "more" : "less", second / first);
  }
  return fmt::format("{}\n{}\n{}{}{}", text, causes_text(comparison.matches),
                     matches_text(comparison.matches), odd_layers_text(comparison.first, "first"),
                     odd_layers_text(comparison.second, "second"));
}

}  // namespace pumice::report
