// A plugin's own function, on dense copies where its tensors lie otherwise.
#include "ir/custom_operators.h"
#include "targets/cpu/kernels/kernels.h"

namespace pumice::cpu {
namespace {

std::vector<Tensor> tensors_over(const std::vector<View>& views) {
  std::vector<Tensor> tensors;
  for (const View& view : views) {
    const DataType type = view.computed_as();
    tensors.emplace_back(type, view.sizes,
                         Bytes(view.data<std::byte>(), view.count() * size_of(type), nullptr));
  }
  return tensors;
}

}  // namespace

void add_kernel(KernelBuilder& k, const Custom& op) {
  k.set_name("plugin");
  std::vector<View> inputs, outputs;
  for (int i = 0; i < std::ssize(k.node().inputs); ++i) {
    const View input = k.input(i);
    inputs.push_back(k.readable(input, input.computed_as(), row_major(input.rank())));
  }
  const std::function<void()> with_next_output = [&] {
    if (outputs.size() == op.results.size()) {
      return k.then(
          [&op, inputs, outputs, custom = require_custom_operator(op.name, k.node().origin.name())] {
            call_plugin(op.name,
                        [&] { custom->run(tensors_over(inputs), tensors_over(outputs), op.attributes); });
          });
    }
    const View& output = k.output(static_cast<int>(outputs.size()));
    k.write_dense(output, output.computed_as(), row_major(output.rank()), [&](const View& dense) {
      outputs.push_back(dense);
      with_next_output();
    });
  };
  with_next_output();
}

}  // namespace pumice::cpu
