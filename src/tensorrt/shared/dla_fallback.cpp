#include "tensorrt/shared/dla_fallback.h"

#include "pumice/error.h"

namespace pumice::tensorrt {

std::vector<LogLine> fall_back_from_dla(const Engine& planned, bool allows_fallback, Device device) {
  if (!allows_fallback) {
    throw Error(ErrorKind::Unsupported, "dla-hardware",
                "the build asks for a DLA without GPU fallback, and Pumice drives no DLA hardware",
                "set the builder flag GPU_FALLBACK to run all of it on the GPU, or build with TensorRT on "
                "the Jetson");
  }
  std::string summary = "Pumice drives no DLA, so every layer runs on the ";
  summary += device == Device::Cuda ? "GPU." : "CPU.";
  for (const Decision& decision : planned.decisions())
    if (decision.rule == "dla-placement") summary += " With one, " + decision.why + ".";
  std::vector<LogLine> lines{{true, summary}};
  for (const Layer& layer : planned.layers()) {
    if (layer.nodes.empty()) continue;
    if (layer.device == Device::Dla) {
      lines.push_back({false, "A DLA would take " + layer.name + "."});
      continue;
    }
    for (const Decision& decision : layer.decisions) {
      if (decision.applied || !decision.rule.starts_with("dla-")) continue;
      lines.push_back(
          {true, "A DLA would leave " + layer.name + " to the GPU. [" + decision.rule + "] " + decision.why});
    }
  }
  return lines;
}

}  // namespace pumice::tensorrt
