// The proposals of the INT8 draft and of the FP16 one are rivals in one cover, which pays wherever the two
// types meet. The graph is then typed as that cover says, and priced like the other two.
#include "targets/cuda/select/precisions.h"
#include "targets/cuda/lowering/carried.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "passes/fuse_frame_preparation.h"
#include "passes/precision/precision.h"
#include "passes/precision/watch_overflow.h"
#include "passes/rewriting.h"
#include "targets/cuda/families/registry.h"
#include "targets/cuda/select/cheapest_cover.h"
#include "targets/cuda/select/cover.h"

namespace pumice::cuda {
namespace {

const Rule kInt8Faster(
    "int8-faster",
    "On a GPU, a layer that a calibration gives a scale runs in INT8 or FP8 where that makes the model "
    "faster.");
const Rule kInt8Slower(
    "int8-slower",
    "On a GPU, a layer that a calibration gives a scale stays in FP16 where that makes the model faster: "
    "where an "
    "FP16 kernel can take in its neighbours, or where converting its input would cost more than INT8 gains.");

bool is_int8_product(const Graph& graph, NodeId id) {
  return !graph.is_removed(id) && is_product(graph.node(id)) &&
         graph.type(graph.node(id).inputs[0]).quantization &&
         graph.type(graph.node(id).inputs[1]).quantization;
}

TypedPlan typed_plan(Graph graph, const Target& target, const BuildOptions& options,
                     const std::set<NodeId>& in_floats = {}) {
  assign_precision(graph, options, Device::Cuda, in_floats,
                   {.bfloat16 = target.has(kAmpere), .float8 = target.has(kFloat8), .packed_weights = true});
  store_updates_as_ports(graph, options);
  watch_for_overflow(graph);
  TypedPlan plan{make_draft(std::move(graph), target, options)};
  plan.narrow_type = options.precision == Precision::Fp8 ? "FP8" : "INT8";
  plan.cover = cover_by_estimate(*plan.draft);
  plan.estimated_us = total_us(*plan.draft, plan.cover);
  return plan;
}

/// Each proposal's time is shared out among its products.
std::map<NodeId, double> product_shares(const TypedPlan& plan) {
  std::map<NodeId, double> shares;
  for (const Proposal* proposal : plan.cover) {
    if (proposal->graph != 0) continue;
    const auto is_one = [&](NodeId id) { return is_product(plan.draft->graph.node(id)); };
    const auto count = static_cast<double>(std::ranges::count_if(proposal->nodes, is_one));
    for (const NodeId id : proposal->nodes)
      if (is_one(id)) shares[id] = proposal->estimated_us / count;
  }
  return shares;
}

/// Both drafts were typed from `graph`, so its nodes and values have the same ids in them.
class Mixer {
 public:
  Mixer(const Graph& graph, const Draft& narrow, const Draft& wide, const Target& target, bool prices_stores)
      : graph_(graph), narrow_(narrow), target_(target) {
    for (const NodeId id : graph.order())
      if (!narrow.graph.is_removed(id) && !wide.graph.is_removed(id)) {
        items_[id] = static_cast<int>(nodes_.size());
        nodes_.push_back(id);
      }
    for (int id = 0; id < graph.value_count(); ++id)
      if (const ValueId value{id};
          narrow.graph.type(value).quantization && !wide.graph.type(value).quantization)
        add_border(value, prices_stores);
    // FP16 wins a tie, since it is the more accurate.
    add_offers(wide);
    wide_offers_ = static_cast<int>(offers_.size());
    add_offers(narrow);
  }

  std::set<NodeId> nodes_in_floats() const {
    std::set<NodeId> nodes;
    for (const int index : cheapest_cover(offers_, borders_))
      if (index < wide_offers_)
        for (const int item : offers_[index].items) nodes.insert(nodes_[item]);
    return nodes;
  }

 private:
  enum Mark : std::uint8_t { kWrittenNarrow = 1, kReadNarrow = 2, kReadWide = 4 };

  // A kernel writes either type, so only readers that disagree need a conversion.
  void add_border(ValueId value, bool prices_stores) {
    const double codes = optimum_bytes(narrow_.graph, value);
    const double conversion = target_.time_us({.bytes = 3 * codes, .serial_cycles = target_.load_cycles});
    Border border;
    for (const NodeId user : graph_.users(value))
      if (items_.contains(user)) border.last_item = std::max(border.last_item, items_.at(user));
    border.tolls[kWrittenNarrow | kReadWide] = prices_stores ? target_.memory_us(codes) : 0;
    border.tolls[kReadNarrow | kReadWide] = conversion;
    border.tolls[kWrittenNarrow | kReadNarrow | kReadWide] = conversion + target_.memory_us(codes);
    border_of_[value] = static_cast<int>(borders_.size());
    borders_.push_back(border);
  }

  void mark_node(Offer& offer, const Node& node, bool is_narrow) const {
    const auto mark = [&](ValueId value, int bits) {
      if (border_of_.contains(value)) offer.marks.emplace_back(border_of_.at(value), bits);
    };
    // A view, a Concat or a pool gives the type that it takes.
    const std::vector<ValueId> selected = selected_inputs(graph_, node);
    if (!selected.empty()) mark(node.output(), is_narrow ? kReadNarrow : kReadWide);
    if (is_narrow) mark(node.output(), kWrittenNarrow);
    if (is_narrow && is_product(node)) mark(node.inputs[0], kReadNarrow);
    for (const ValueId input : is_narrow ? selected : node.inputs)
      mark(input, is_narrow ? kReadNarrow : kReadWide);
  }

  /// By item, the least that it adds to a plan, whether it runs alone or in a fusion.
  static std::vector<double> least_prices(const Draft& draft) {
    std::vector<double> prices(draft.alone.size(), INFINITY);
    for (const Proposal& proposal : draft.proposals) {
      double gain = -proposal.estimated_us;
      for (const int item : proposal.items) gain += draft.alone[item]->estimated_us;
      for (const int item : proposal.items)
        prices[item] = std::clamp(draft.alone[item]->estimated_us - gain, 0.0, prices[item]);
    }
    return prices;
  }

  void add_offers(const Draft& draft) {
    const std::vector<double> prices = least_prices(draft);
    for (const Proposal& proposal : draft.proposals) {
      if (proposal.graph != 0) continue;
      Offer offer{.price = proposal.estimated_us};
      for (const NodeId id : proposal.nodes) {
        if (!items_.contains(id)) continue;
        offer.items.push_back(items_.at(id));
        mark_node(offer, graph_.node(id), &draft == &narrow_);
      }
      // A conversion that only this draft has is paid for by its readers.
      for (const int item : proposal.needs)
        if (const Proposal& before = *draft.alone[item]; !items_.contains(before.nodes.front()))
          offer.price +=
              prices[item] /
              static_cast<double>(draft.graph.users(draft.graph.node(before.nodes.front()).output()).size());
      std::ranges::sort(offer.items);
      if (!offer.items.empty()) offers_.push_back(std::move(offer));
    }
  }

  const Graph& graph_;
  const Draft& narrow_;
  const Target& target_;
  /// Those that both drafts have, in order.
  std::vector<NodeId> nodes_;
  std::map<NodeId, int> items_;
  std::vector<Border> borders_;
  std::map<ValueId, int> border_of_;
  std::vector<Offer> offers_;
  int wide_offers_ = 0;
};

}  // namespace

std::size_t TypedPlan::int8_count() const {
  return std::ranges::count_if(
      choices, [&](const auto& choice) { return is_int8_product(draft->graph, choice.first); });
}

void TypedPlan::note_choices() const {
  for (const Proposal* proposal : cover) {
    double int8_us = 0, fp16_us = 0;
    std::optional<NodeId> product;
    for (const NodeId id : proposal->nodes) {
      if (proposal->graph != 0 || !choices.contains(id)) continue;
      int8_us += choices.at(id).first;
      fp16_us += choices.at(id).second;
      product = id;
    }
    if (!product) continue;
    const bool is_int8 = is_int8_product(draft->graph, *product);
    const std::string why = fmt::format(
        "it takes {:.1f} us in {} and {:.1f} us in FP16 (estimated){}", int8_us, narrow_type, fp16_us,
        (is_int8 ? int8_us > fp16_us : fp16_us > int8_us)
            ? fmt::format(", but the model as a whole is faster with it in {}",
                          is_int8 ? narrow_type : "FP16")
            : "");
    draft->notes.emplace(
        proposal->anchor,
        is_int8 ? kInt8Faster.applied(why)
                : kInt8Slower.declined(why, fmt::format("--layer-precision NAME={} runs it in {} regardless",
                                                        lower_case(narrow_type), narrow_type)));
  }
}

std::vector<TypedPlan> typed_plans(Graph graph, const Target& target, const BuildOptions& options) {
  fuse_frame_preparation(graph);
  std::vector<TypedPlan> plans;
  const bool has_rival =
      options.precision == Precision::Int8 || (options.precision == Precision::Fp8 && target.has(kFloat8));
  if (!has_rival || options.calib.empty()) {
    plans.push_back(typed_plan(std::move(graph), target, options));
    return plans;
  }
  BuildOptions in_halves = options;
  in_halves.precision = Precision::Fp16;
  TypedPlan narrow = typed_plan(graph, target, options), wide = typed_plan(graph, target, in_halves);

  wide.narrow_type = narrow.narrow_type;
  const std::map<NodeId, double> int8_shares = product_shares(narrow);
  for (const auto& [id, fp16_us] : product_shares(wide))
    if (is_int8_product(narrow.draft->graph, id) && !is_int8_product(wide.draft->graph, id))
      narrow.choices[id] = {int8_shares.at(id), fp16_us};
  const auto choices = wide.choices = narrow.choices;

  // A kernel that is not bound by memory stores the wider type for nothing, so both prices are tried.
  std::optional<TypedPlan> mixed;
  std::set<std::set<NodeId>> tried;
  for (const bool prices_stores : {true, false}) {
    const std::set<NodeId> in_floats =
        Mixer(graph, *narrow.draft, *wide.draft, target, prices_stores).nodes_in_floats();
    const auto kept =
        std::ranges::count_if(choices, [&](const auto& choice) { return in_floats.contains(choice.first); });
    if (kept == 0 || kept == std::ssize(choices) || !tried.insert(in_floats).second) continue;
    TypedPlan plan = typed_plan(graph, target, options, in_floats);
    if (!mixed || plan.estimated_us < mixed->estimated_us) mixed = std::move(plan);
  }

  // With nothing to choose, only the INT8 plan says why its layers have no scales.
  if (!choices.empty()) plans.push_back(std::move(wide));
  if (mixed) plans.emplace_back(std::move(*mixed)).choices = choices;
  plans.push_back(std::move(narrow));
  std::ranges::stable_sort(plans, {}, &TypedPlan::estimated_us);
  return plans;
}

Decision plans_decision(const std::vector<TypedPlan>& plans) {
  const bool measured = plans.front().measured_us > 0;
  std::vector<std::string> times;
  for (const TypedPlan& plan : plans)
    if (const double us = measured ? plan.measured_us : plan.estimated_us; us > 0)
      times.push_back(fmt::format("{:.1f} us with {}{}", us, plan.int8_count(),
                                  times.empty() ? " of its products in " + plan.narrow_type : ""));
  const std::string why =
      fmt::format("a run takes {} ({})", join(times, ", and "), measured ? "measured" : "estimated");
  return plans.front().int8_count() > 0 ? kInt8Faster.applied(why) : kInt8Slower.declined(why);
}

}  // namespace pumice::cuda
