#include <fmt/core.h>

#include <algorithm>

#include "compress/prune/dead_channels.h"
#include "compress/prune/methods.h"
#include "compress/prune/refit.h"
#include "compress/prune/widths.h"
#include "ir/decisions.h"

namespace pumice::pruning {
namespace {

const Rule kPruneChannels(
    "prune-channels",
    "prune --channels removes whole channels, from every tensor and layer that they lie in.");
const Rule kPruneAlignment(
    "prune-channels-aligned",
    "A width is a multiple of --align, or of what the target's kernels work in, since they "
    "would pad any other back up.");
const Rule kPruneBreaksPattern(
    "prune-channels-pattern",
    "Removing a layer's input channels breaks its 2:4 pattern, so prune channels first.");

bool loses_any(const Track& track, const std::vector<bool>& stays) {
  return std::any_of(track.atoms.begin(), track.atoms.end(), [&](int atom) { return !stays[atom]; });
}

/// Chooses the channels, and refits what is left.
std::vector<bool> choose_channels(const ChannelJob& job, Network& network, const ChannelMap& map,
                                  const PruneOptions& options, std::int64_t align) {
  const BuildOptions& build = job.build;
  Ints counts, ranked;
  for (const Family& family : map.families) {
    counts.push_back(count_for_ratio(family, align, options.channels.value_or(kMostRemovedForSpeed)));
    ranked.push_back(family.size() - counts.back());
  }
  std::optional<Recording> recording;
  if (job.samples.count > 0 &&
      std::any_of(ranked.begin(), ranked.end(), [](std::int64_t count) { return count > 0; }))
    recording.emplace(network.model, job.samples, job.samples.count, build);
  const std::vector<Ranking> rankings =
      rank_channels(network, map, ranked, recording ? &*recording : nullptr, build.progress);
  if (options.speedup) counts = counts_for_speedup(network, map, rankings, align, *options.speedup, build);
  std::vector<bool> stays = atoms_that_stay(map, rankings, counts);
  if (!recording) return stays;

  std::vector<LayerCut> cuts;
  for (const WeightLayer& layer : network.layers) {
    LayerCut& cut = cuts.emplace_back();
    if (const Track* in = map.read_by(layer); in != nullptr && loses_any(*in, stays))
      for (const int atom : in->atoms) cut.reads.push_back(stays[atom]);
    cut.is_frozen = cut.reads.empty() && layer.is_two_of_four();
  }
  cut_and_refit(network, *recording, cuts, build.progress, job.report);
  return stays;
}

/// Dead channels that fill a tile cost their own arithmetic, and may cost a layer a better kernel.
bool gains_by_filling_tiles(const Network& network, const TraceOptions& trace, std::int64_t align,
                            const ChannelJob& job) {
  const auto planned_with = [&](std::int64_t multiple, const BuildOptions& build) {
    Model model = network.model;
    Network trial(model, build, {});
    const ChannelMap map = map_channels(trial, trace);
    remove_channels(model, trial, map, fold_dead_channels(trial, map, multiple, job.samples, build));
    return planned_ms(planned_engine(model.to_file(), build));
  };
  BuildOptions quiet = job.build;
  quiet.notice = nullptr;
  return planned_with(align, quiet) <= planned_with(1, quiet);
}

/// What became of the channels that a node gives.
Decision width_decision(const Track& out, const ChannelMap& map, const std::vector<bool>& stays,
                        const PruneOptions& options, std::int64_t align) {
  const std::int64_t width = std::ssize(out.atoms), kept = Survivors{stays}.count(out.atoms);
  if (kept < width) return kPruneChannels.applied(fmt::format("it keeps {} of its {} channels", kept, width));
  for (const int atom : out.atoms) {
    if (!map.family(atom).obstacle) continue;
    Decision decision = *map.family(atom).obstacle;
    decision.why = fmt::format("it keeps its {} channels: {}", width, decision.why);
    return decision;
  }
  if (options.channels)
    return kPruneAlignment.declined(
        fmt::format("it keeps its {} channels, since no smaller multiple of {} is nearer to the ratio", width,
                    align),
        "give a larger ratio, or a smaller --align");
  return kPruneChannels.applied(fmt::format("it needs all of its {} channels", width));
}

void report_widths(const Network& network, const ChannelMap& map, const std::vector<bool>& stays,
                   const PruneOptions& options, std::int64_t align, RewriteReport& report) {
  double &before = report.counts["channels_before"], &after = report.counts["channels_after"],
         &pruned = report.counts["pruned_layers"];
  for (const OnnxNode* node : network.nodes) {
    const WeightLayer* layer = network.layer_of(*node);
    if (layer == nullptr && !node->is("Gather")) continue;
    const auto out = map.tracks.find(node->output());
    if (out != map.tracks.end()) {
      report.nodes.push_back({node->name, width_decision(out->second, map, stays, options, align)});
      before += static_cast<double>(out->second.atoms.size());
      after += static_cast<double>(Survivors{stays}.count(out->second.atoms));
    }
    if (layer == nullptr) continue;
    const Track* in = map.read_by(*layer);
    const bool reads_fewer = in != nullptr && loses_any(*in, stays);
    pruned += reads_fewer || (out != map.tracks.end() && loses_any(out->second, stays));
    if (reads_fewer && layer->is_two_of_four() && !options.dead_channels)
      report.nodes.push_back(
          {node->name, kPruneBreaksPattern.declined("it was 2:4, and no longer is",
                                                    "run prune --pattern 2:4 on the result")});
  }
  for (const auto& [node, why] : network.unreachable)
    report.nodes.push_back({node->name, kPruneChannels.declined(why)});
}

}  // namespace

void prune_channels(const ChannelJob& job, const PruneOptions& options) {
  const BuildOptions& build = job.build;
  RewriteReport& report = job.report;
  Network network(job.model, build, options.skip);
  using enum TraceOptions::OwnChannels;
  const TraceOptions trace{options.tied, options.dead_channels ? IfShared : IfHeld};
  const ChannelMap map = map_channels(network, trace);
  std::int64_t align = options.align != 0 ? options.align : preferred_alignment(network, job.device, build);
  if (options.align == 0 && options.dead_channels) {
    if (build.target.empty() && build.precision == Precision::Fp32) {
      align = 1;
    } else if (!gains_by_filling_tiles(network, trace, align, job)) {
      report.decisions.push_back(kPruneAlignment.declined(fmt::format(
          "keeping dead channels to fill multiples of {} is estimated to be slower, so all go", align)));
      align = 1;
    }
  }

  const std::vector<bool> stays = options.dead_channels
                                      ? fold_dead_channels(network, map, align, job.samples, build)
                                      : choose_channels(job, network, map, options, align);
  report_widths(network, map, stays, options, align, report);
  remove_channels(job.model, network, map, stays);

  report.counts["align"] = static_cast<double>(align);
  const double before = report.counts["channels_before"], removed = before - report.counts["channels_after"];
  report.summary = fmt::format("removed {} of {} channels", removed, before);
  if (options.dead_channels)
    report.summary += removed > 0 ? ", which had no effect" : ": none that can go is dead";
  if (removed > 0 && align > 1) report.summary += fmt::format(", leaving multiples of {}", align);
  if (removed > 0 && !options.dead_channels)
    report.summary += report.counts.contains("refitted_layers")
                          ? ", and refitted the rest to the original's outputs"
                          : ", by magnitude alone; --data would lose far less accuracy";
}

}  // namespace pumice::pruning
