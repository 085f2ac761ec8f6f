// Seeded random networks, for the combinations of layers that nobody thought to write down.
#include "support/cases.h"
#include "support/random_graph.h"

namespace pumice::test {

void add_random_cases(Cases& cases) {
  for (std::uint64_t seed = 1; seed <= 24; ++seed) {
    const RandomGraphSpec spec{
        .seed = seed, .steps = 8, .dynamic_batch = seed % 3 == 0, .quantized = seed > 16};
    const std::string name = "random_" + std::to_string(seed);
    const auto build = [spec](GraphBuilder& g) { return add_random_network(g, spec); };
    Case& added = spec.quantized ? cases.quantized(name, 0.05, build) : cases.real(name, build);
    // Under INT8 the layers whose weights are floats would be quantized too, and give other answers.
    if (spec.quantized) added.precisions = {Precision::Fp32};
    if (spec.dynamic_batch) added.shapes = {{1}, {4}};
  }
}

}  // namespace pumice::test
