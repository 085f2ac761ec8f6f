#include "verify/yardstick.h"

#include <map>

#include "api/compile.h"
#include "base/interruption.h"
#include "passes/passes.h"
#include "reference/interpreter.h"
#include "runtime/engine_state.h"

namespace pumice::verifying {

void run_yardstick(const Graph& graph, const std::vector<Tensor>& inputs, const std::vector<ValueId>& wanted,
                   const VerifyOptions& options, const std::function<void(int, const Tensor&)>& visit) {
  Graph tapped = graph;
  const std::size_t first = graph.outputs().size();
  for (const ValueId value : wanted)
    tapped.add_output("tap " + std::to_string(tapped.outputs().size()), value);
  const auto take = [&](int index, const Tensor& stored) {
    visit(index, decode(stored, graph.type(wanted[index])));
  };

  if (options.against != Device::Auto) {
    const BuildOptions build{
        .device = options.against, .sparsity = Sparsity::Off, .tune = false, .cache_dir = options.cache_dir};
    const std::vector<Tensor> results =
        make_engine(compile(std::move(tapped), build)).create_context().run(inputs);
    for (int i = 0; i < std::ssize(wanted); ++i) take(i, results[first + i]);
    return;
  }

  // As outputs they would all be held until the end, so they are taken as they are computed.
  remove_dead_code(tapped);
  for (int i = 0; i < std::ssize(wanted); ++i) {
    if (!graph.producer(wanted[i])) continue;
    tapped.set_output(static_cast<int>(first) + i, graph.outputs().front().value);
  }
  std::multimap<ValueId, int> places;
  for (int i = 0; i < std::ssize(wanted); ++i) places.emplace(wanted[i], i);
  const std::vector<Tensor> results =
      reference::run(tapped, inputs, [&](ValueId value, const Tensor& stored) {
        interruption_point();
        for (auto [place, end] = places.equal_range(value); place != end; ++place)
          take(place->second, stored);
      });
  for (int i = 0; i < std::ssize(wanted); ++i)
    if (!graph.producer(wanted[i])) take(i, results[first + i]);
}

}  // namespace pumice::verifying
