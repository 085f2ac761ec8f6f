#include "api/refitting.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <deque>
#include <set>

#include "api/building.h"
#include "api/compile.h"
#include "base/errors.h"
#include "base/text.h"
#include "onnx/import_parsed.h"
#include "onnx/inputs.h"
#include "onnx/limits.h"
#include "onnx/port_options.h"
#include "runtime/engine_state.h"
#include "runtime/inputs.h"

namespace pumice {
namespace {

const Rule kOpenEngineRule("open-shapes",
                           "An engine that is given no shapes, and holds its model, takes any that the model "
                           "does. It builds a plan for "
                           "a range around each new shape that it meets, and keeps it.");

std::int64_t next_power_of_two(std::int64_t size) {
  return std::min(static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(size))),
                  onnx::kLongestAxis);
}

/// Whether a build failed for the shapes that it was given, so that others may do.
bool is_about_shapes(const Error& error) {
  return error.id() == "shape-mismatch" || error.id() == "invalid-node" || error.id() == "input-shape" ||
         error.id() == "tensor-size" || error.id() == "size-overflow" || error.id() == "unsupported-use" ||
         error.id() == "data-dependent-shape";
}

std::string shapes_in_words(const InputShapes& shapes) {
  std::vector<std::string> parts;
  for (const auto& [name, shape] : shapes)
    parts.push_back(fmt::format("{} of {}", in_quotes(name), shape_text(shape)));
  return join(parts, " and ");
}

/// The pairs of sizes that the graph's nodes need to be equal.
std::vector<std::pair<Dim, Dim>> needed_equalities(const Graph& graph) {
  std::vector<std::pair<Dim, Dim>> pairs;
  for (const NodeId id : graph.needed_nodes()) {
    for (const auto& [a, b] : assumed_equal(graph.node(id).op, graph.types(graph.node(id).inputs))) {
      std::vector<int> symbols;
      (a - b).list_symbols(symbols);
      if (std::ranges::any_of(symbols, [&](int symbol) { return graph.symbols[symbol].from_data; })) continue;
      pairs.emplace_back(a, b);
      pairs.emplace_back(b, a);
    }
  }
  return pairs;
}

/// The one value for all the symbols of `size` that makes it `needed`, as a picture's side does for its
/// patches.
std::optional<std::int64_t> value_that_gives(const Graph& graph, const Dim& size, std::int64_t needed) {
  constexpr std::int64_t kLargestSought = 2048;
  if (size.as_symbol()) return needed;
  for (std::int64_t value = 1; value <= kLargestSought; ++value)
    if (size.evaluate(Ints(graph.symbols.size(), value)) == needed) return value;
  return std::nullopt;
}

/// A size that differs from one that it must equal, and the value for its symbols that mends that.
std::optional<std::pair<Dim, std::int64_t>> next_mend(const Graph& graph) {
  for (const auto& [size, other] : needed_equalities(graph)) {
    const std::int64_t needed = other.optimum(graph.symbols);
    if (needed <= 0 || size.optimum(graph.symbols) == needed || !(size.as_symbol() || other.is_static()))
      continue;
    if (const std::optional<std::int64_t> value = value_that_gives(graph, size, needed))
      return std::pair(size, *value);
  }
  return std::nullopt;
}

/// Calls `visit(input name, axis)` for each axis of an input that `size` depends on.
void for_each_axis_in(const Graph& graph, const Dim& size, const auto& visit) {
  std::vector<int> symbols;
  size.list_symbols(symbols);
  for (const ValueId input : graph.inputs()) {
    const Shape& shape = graph.type(input).shape;
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
      if (std::ranges::count(symbols, shape[axis].as_symbol()) > 0) visit(graph.value(input).name, axis);
  }
}

/// A model whose shapes the options leave open. Its shapes here are those of the inputs that it declares
/// open.
class OpenShapes {
 public:
  OpenShapes(onnx::ModelFile file, BuildOptions options)
      : file_(std::move(file)),
        model_(onnx::parse_model(file_.proto, file_.path)),
        options_(std::move(options)) {
    const std::vector<const onnx::Declaration*> inputs = onnx::true_inputs(model_.graph);
    for (const onnx::Declaration* input : inputs) {
      if (options_.values.contains(input->name) || (inputs.size() == 1 && options_.values.contains("")))
        continue;
      inputs_.push_back(&ports_.emplace_back(onnx::with_port_layout(options_, *input)));
    }
  }
  OpenShapes(const OpenShapes&) = delete;
  OpenShapes& operator=(const OpenShapes&) = delete;

  Plan first_plan() const {
    // The importer has the right message for a model that gives no ranks.
    const auto has_rank = [](const onnx::Declaration* input) { return input->shape.has_value(); };
    if (!std::ranges::all_of(inputs_, has_rank) || guessed(1, 1).empty()) return plan_under(options_);
    const InputShapes shapes = workable_guess();
    Plan plan = first_that_builds(shapes, [&](const BuildOptions& options) { return plan_under(options); });
    const std::string why = fmt::format(
        "the model's shapes are open, so the engine is planned for {}, and builds for other shapes as they "
        "come",
        shapes_in_words(shapes));
    notify(why + " (--shape and its range fix them)");
    plan.segments.front().decisions.push_back(kOpenEngineRule.applied(why));
    return plan;
  }

  std::optional<Engine> engine_for(std::span<const Ints> given, const RunOptions& run) const {
    if (given.size() != inputs_.size()) return std::nullopt;
    InputShapes shapes;
    for (std::size_t i = 0; i < given.size(); ++i) {
      const auto fits = [](const onnx::DeclaredSize& declared, std::int64_t size) {
        return declared.size < 0 || declared.size == size;
      };
      if (!inputs_[i]->shape || !std::ranges::equal(*inputs_[i]->shape, given[i], fits)) return std::nullopt;
      if (open_axes(*inputs_[i]) > 0) shapes[inputs_[i]->name] = given[i];
    }
    if (shapes.empty()) return std::nullopt;
    try {
      graph_under(exactly(shapes));
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::BadInput) throw;
      bad_input("input-shape",
                fmt::format("the model cannot take {}: {}", shapes_in_words(shapes), error.cause()),
                "give inputs of a shape that the model can take");
    }
    notify(fmt::format("the engine is building a plan for shapes like {}", shapes_in_words(shapes)));
    return first_that_builds(shapes, [&](const BuildOptions& options) {
      Engine engine = build_engine(file_, options, run);
      bind_shapes(engine.state().plan(), given);
      return engine;
    });
  }

 private:
  static std::int64_t open_axes(const onnx::Declaration& input) {
    return std::ranges::count_if(*input.shape, [](const onnx::DeclaredSize& each) { return each.size < 0; });
  }

  /// The first axis of an input, and any other that has its name or is named for a batch.
  bool is_batch(const onnx::Declaration& input, std::size_t axis) const {
    const std::string& name = (*input.shape)[axis].name;
    if (axis == 0 || lower_case(name).starts_with("batch")) return true;
    return !onnx::is_placeholder(name) && std::ranges::any_of(inputs_, [&](const onnx::Declaration* other) {
      return !other->shape->empty() && other->shape->front().name == name;
    });
  }

  InputShapes guessed(std::int64_t batch, std::int64_t size) const {
    InputShapes shapes;
    for (const onnx::Declaration* input : inputs_) {
      for (std::size_t axis = 0; open_axes(*input) > 0 && axis < input->shape->size(); ++axis) {
        const std::int64_t declared = (*input->shape)[axis].size;
        shapes[input->name].push_back(declared >= 0 ? declared : is_batch(*input, axis) ? batch : size);
      }
    }
    return shapes;
  }

  /// Whether an input would be absurdly large with this size on each open axis but its batch.
  bool is_too_large(std::int64_t size) const {
    constexpr double kMostGrowth = 1 << 28;
    return std::ranges::any_of(inputs_, [&](const onnx::Declaration* input) {
      return std::pow(size, open_axes(*input) - 1) > kMostGrowth;
    });
  }

  /// Some shapes that the model can take. The sizes tried are those of sentences, pictures and sound.
  InputShapes workable_guess() const {
    std::optional<Error> first_fault;
    std::set<InputShapes> tried;
    for (const bool has_batch : {true, false}) {
      for (const std::int64_t size : {64, 224, 256, 512, 32, 16384, 4, 1}) {
        if (is_too_large(size)) continue;
        const InputShapes guess = guessed(has_batch ? 1 : size, size);
        if (!tried.insert(guess).second) continue;
        try {
          InputShapes shapes = with_sizes_that_follow(guess);
          graph_under(exactly(shapes));
          return shapes;
        } catch (const Error& error) {
          if (!is_about_shapes(error)) throw;
          if (!first_fault) first_fault = error;
        }
      }
    }
    const Error& fault = first_fault.value();
    if (fault.kind() == ErrorKind::Unsupported) throw Error(fault);
    throw Error(
        fault.kind(), fault.id(), fault.cause(),
        "the model's shapes are open, and it takes none of those that were tried; give --shape for each "
        "input, or check the model");
  }

  /// Sets each size that must equal another, such as an image's channels, or a mask's length beside a cache.
  InputShapes with_sizes_that_follow(InputShapes shapes) const {
    constexpr int kMostRounds = 8;
    for (int round = 0; round < kMostRounds; ++round) {
      BuildOptions options = around(shapes);
      for (auto& [name, least] : options.min_shapes)
        for (std::size_t axis = 0; axis < least.size(); ++axis)
          if (least[axis] != options.max_shapes[name][axis]) least[axis] = 2;
      const std::optional<Graph> graph = ranged_graph(options);
      if (!graph) break;
      const std::optional<std::pair<Dim, std::int64_t>> mend = next_mend(*graph);
      if (!mend) break;
      for_each_axis_in(*graph, mend->first,
                       [&](const std::string& name, std::size_t axis) { shapes[name][axis] = mend->second; });
    }
    return shapes;
  }

  BuildOptions exactly(const InputShapes& shapes) const {
    BuildOptions options = options_;
    for (const auto& [name, shape] : shapes) options.shapes[name] = shape;
    return options;
  }

  /// Each range ends at a power of two. A size of 0 or 1 stays alone, since it may broadcast or be squeezed.
  BuildOptions around(const InputShapes& shapes) const {
    constexpr std::int64_t kLeastRoomForBatch = 8, kLeastRoom = 64, kWidth = 4;
    BuildOptions options = exactly(shapes);
    for (const onnx::Declaration* input : inputs_) {
      if (!shapes.contains(input->name)) continue;
      Ints& least = options.min_shapes[input->name] = shapes.at(input->name);
      Ints& most = options.max_shapes[input->name] = least;
      for (std::size_t axis = 0; axis < most.size(); ++axis) {
        if ((*input->shape)[axis].size >= 0 || most[axis] < 2) continue;
        // Room on several axes multiplies.
        const bool is_crowded = is_batch(*input, axis) || open_axes(*input) > 3;
        const std::int64_t first_end = open_axes(*input) > 6 ? 2
                                       : is_crowded          ? kLeastRoomForBatch
                                                             : kLeastRoom;
        most[axis] = std::max(next_power_of_two(most[axis]), first_end);
        least[axis] = most[axis] == first_end ? 2 : most[axis] / kWidth + 1;
      }
    }
    return options;
  }

  /// `build` is given a range around the shapes, and if that fails, just the shapes.
  template <class Build>
  std::invoke_result_t<Build, BuildOptions> first_that_builds(const InputShapes& shapes,
                                                              const Build& build) const {
    BuildOptions options = around(shapes);
    const std::optional<Graph> graph = options.min_shapes == shapes ? std::nullopt : ranged_graph(options);
    if (!graph) return build(exactly(shapes));
    // A size that the weights fix, though the model calls it open, gets kernels for just that size.
    for (const auto& [size, other] : needed_equalities(*graph)) {
      if (!other.is_static()) continue;
      for_each_axis_in(*graph, size, [&](const std::string& name, std::size_t axis) {
        options.min_shapes[name][axis] = options.max_shapes[name][axis] = shapes.at(name)[axis];
      });
    }
    try {
      return build(options);
    } catch (const Error& error) {
      if (!is_about_shapes(error)) throw;
      return build(exactly(shapes));
    }
  }

  /// Nothing if the model needs one size where the options give a range.
  std::optional<Graph> ranged_graph(const BuildOptions& options) const {
    try {
      return graph_under(options);
    } catch (const Error& error) {
      if (!is_about_shapes(error)) throw;
      return std::nullopt;
    }
  }

  /// It gives no notices, since it is only a trial.
  Graph graph_under(BuildOptions options) const {
    options.notice = {};
    return onnx::import_model(model_, file_, options);
  }

  Plan plan_under(const BuildOptions& options) const {
    return compile(onnx::import_model(model_, file_, options), options);
  }

  void notify(const std::string& message) const {
    if (options_.notice) options_.notice(message);
  }

  onnx::ModelFile file_;
  onnx::Model model_;
  BuildOptions options_;
  std::deque<onnx::Declaration> ports_;
  std::vector<const onnx::Declaration*> inputs_;
};

std::optional<Engine> build_with_room(const EngineState& tight, const OutOfRoom& lack,
                                      const BuildOptions& local) {
  if (!is_name_of_room(lack.name)) return std::nullopt;
  BuildOptions options = options_for_rebuild({.options = options_of_plan(tight.file)}, local);
  const std::int64_t room = next_power_of_two(lack.needed + lack.needed / 4);
  options.max_shapes[lack.name] = {room};
  if (options.notice) {
    options.notice(
        fmt::format("{}, so it is being built again in memory; to do that only once, build with "
                    "--max-shape {}",
                    lack.cause(), in_quotes(fmt::format("{}={}", lack.name, room))));
  }
  Engine engine = build_engine(model_of(tight.file), options, tight.run_options());
  const auto has_grown = [&](const Symbol& symbol) {
    return symbol.name == lack.name && symbol.max >= lack.needed;
  };
  if (std::ranges::none_of(engine.state().plan().symbols, has_grown)) return std::nullopt;
  return engine;
}

}  // namespace

bool leaves_shapes_open(const BuildOptions& options) {
  const auto has_only_rooms = [](const InputShapes& shapes) {
    return std::ranges::all_of(shapes, [](const auto& entry) { return is_name_of_room(entry.first); });
  };
  return !options.strip && options.device != Device::Dla && has_only_rooms(options.shapes) &&
         has_only_rooms(options.min_shapes) && has_only_rooms(options.max_shapes);
}

Plan compile_first_plan(const onnx::ModelFile& model, const BuildOptions& options) {
  return OpenShapes(model, options).first_plan();
}

Refit refit_of(const EngineFile& engine, const BuildOptions& local) {
  Refit refit;
  refit.with_room = [local](const EngineState& tight, const OutOfRoom& lack) {
    return build_with_room(tight, lack, local);
  };
  if (!is_open(engine)) return refit;
  refit.for_shapes = [local](const EngineState& open, std::span<const Ints> shapes) {
    BuildOptions options = options_of_profile(options_for_rebuild(open.file, local), 0);
    options.plan_only = open.file.options.plan_only;
    return OpenShapes(model_of(open.file), options).engine_for(shapes, open.run_options());
  };
  return refit;
}

}  // namespace pumice
