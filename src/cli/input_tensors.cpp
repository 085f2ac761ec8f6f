#include "cli/input_tensors.h"

#include <fmt/core.h>

#include "base/text.h"
#include "cli/terminal.h"
#include "io/input_file.h"
#include "runtime/engine_state.h"
#include "runtime/inputs.h"

namespace pumice::cli {

NamedTensors read_inputs(const std::vector<std::string>& files, const ImageFlags& image,
                         const std::vector<io::InputSlot>& inputs) {
  const io::Preprocessing preprocessing = preprocessing_from(image);
  std::map<std::string, std::vector<Tensor>> samples;
  for (const std::string& text : files) {
    const Assignment file = parse_assignment("--input", text, inputs);
    std::vector<Tensor>& batch = samples[file.input->name];
    batch.push_back(io::read_input_file(file.value, *file.input, preprocessing));
    // Wrong preprocessing gives a wrong answer and no error, so say what was done.
    if (batch.size() == 1 && io::input_format(file.value) == io::InputFormat::Image) {
      print_notice(fmt::format("images for {} become {}: {}", in_quotes(file.input->name),
                               shape_text(batch.front().shape()),
                               io::preprocessing_text(*file.input, preprocessing)));
    }
  }
  NamedTensors tensors;
  for (const auto& [name, batch] : samples) tensors[name] = io::concatenate_samples(batch, name);
  return tensors;
}

std::vector<Tensor> complete_inputs(const Engine& engine, NamedTensors given, const InputShapes& shapes) {
  std::uint64_t seed = 0;
  for (const TensorInfo& input : engine.inputs()) {
    const Ints& shape = shapes.contains(input.name) ? shapes.at(input.name) : input.shape;
    if (!given.contains(input.name)) given[input.name] = report::seeded_input(input.type, shape, seed);
    ++seed;
  }
  return order_inputs(engine.state().plan(), engine.build_options().values, given);
}

}  // namespace pumice::cli
