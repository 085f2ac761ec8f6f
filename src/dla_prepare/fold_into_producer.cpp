// choose(f(conv(x))) -> f(conv(x)) with only the chosen filters, in their order. Where several nodes choose
// from one result, each gets a convolution of its own.
#include <algorithm>

#include "dla_prepare/channelwise.h"
#include "dla_prepare/convolution.h"
#include "dla_prepare/rewrites.h"

namespace pumice::prepare {
namespace {

struct Chooser {
  const EditNode* node;
  Ints channels;
};

/// Empty unless all that reads the tensor only chooses channels.
std::vector<Chooser> choosers_of(const Preparation& p, const std::string& tensor) {
  std::vector<Chooser> choosers;
  for (const EditNode* reader : p.model.users(tensor)) {
    const std::optional<Convolution> conv =
        p.fixed.contains(reader->output()) ? read_convolution(p, *reader) : std::nullopt;
    const std::optional<Ints> channels = conv ? conv->copied_channels() : std::nullopt;
    if (!channels || p.model.is_pinned(tensor)) return {};
    choosers.push_back({reader, *channels});
  }
  return choosers;
}

/// Copies of the convolution and of the run after it, which give what the chooser gave.
void copy_for(Preparation& p, const EditNode& node, const Convolution& conv, const Run& run,
              const Chooser& chooser) {
  Replacement r(p, node);
  std::map<std::string, std::string> copies{
      {node.output(), add_convolution(r, node.input(0), conv.with_filters(chooser.channels))}};
  for (const EditNode* each : run.nodes) {
    std::vector<std::string> inputs = each->inputs;
    for (std::string& input : inputs)
      if (copies.contains(input)) input = copies[input];
    copies[each->output()] = p.model.add(each->name, each->op_type, std::move(inputs), each->attributes);
  }
  p.model.remove(*chooser.node);
  p.model.rename(copies.at(run.end), chooser.node->output());
}

Outcome fold_into_producer(Preparation& p, const EditNode& node) {
  if (!node.is("Conv") || node.integer("group", 1) != 1 || p.fixed.contains(node.output()))
    return std::nullopt;
  Run run{.end = node.output()};
  while (const std::optional<Run> next = run_from(p, run.end)) {
    run.nodes.insert(run.nodes.end(), next->nodes.begin(), next->nodes.end());
    run.end = next->end;
  }
  const std::vector<Chooser> choosers = choosers_of(p, run.end);
  const std::optional<Convolution> conv = choosers.empty() ? std::nullopt : read_convolution(p, node);
  std::size_t chosen = 0;
  for (const Chooser& chooser : choosers) chosen += chooser.channels.size();
  if (!conv || chosen > static_cast<std::size_t>(conv->filters())) return std::nullopt;

  for (const Chooser& chooser : choosers) p.fixed.erase(chooser.node->output());
  for (std::size_t i = 1; i < choosers.size(); ++i) copy_for(p, node, *conv, run, choosers[i]);
  write_convolution(p, node, node.input(0), conv->with_filters(choosers[0].channels));
  p.model.remove(*choosers[0].node);
  p.model.rename(run.end, choosers[0].node->output());
  p.refresh();
  return "its filters are chosen and ordered as " + describe(*choosers[0].node) + " did" +
         (choosers.size() > 1 ? ", and copies of it serve the other readers" : "");
}

}  // namespace

const DlaRewrite kFoldIntoProducer{{"prepare-fold-filters",
                                    "A shuffle or a choice of channels goes into the filters of the dense "
                                    "convolution before it, past its activation."},
                                   fold_into_producer};

}  // namespace pumice::prepare
