// Sets Pumice's estimates for INT8 ResNet-50 beside those of NVDLA's primer, as docs/nvdla.md gives them.
//
//   ninja -C build nvdla-figures && build/nvdla-figures resnet50.onnx resnet50.cache
#include <fmt/core.h>

#include <vector>

#include "onnx/import.h"
#include "passes/passes.h"
#include "passes/precision/calibrated_scales.h"
#include "pumice/calibrate.h"
#include "targets/nvdla/compiler/compiler.h"

namespace pumice::nvdla {
namespace {

struct Figure {
  Hardware hardware;
  double nominal_gb_per_s, published_frames;
};

/// A configuration that is no target. It achieves the same share of its memory's rate as the one it is like.
Figure resized(const Figure& like, std::int64_t channels, std::int64_t kernels, std::int64_t buffer_kb,
               double nominal_gb_per_s, double published_frames) {
  Hardware hardware = like.hardware;
  hardware.name = "";
  hardware.atomic_channels = hardware.entry_bytes = channels;
  hardware.atomic_kernels = kernels;
  hardware.atom_bytes = std::max<std::int64_t>(kernels, 8);
  hardware.bank_entries = buffer_kb * 1024 / hardware.banks / hardware.entry_bytes;
  hardware.dram_gb_per_s *= nominal_gb_per_s / like.nominal_gb_per_s;
  return {hardware, nominal_gb_per_s, published_frames};
}

std::vector<Figure> primer_figures() {
  const Figure large{nv_large(), 20, 269}, small{nv_small(), 1, 7.3};
  return {{nv_full(), 20, 269},
          large,
          resized(large, 32, 32, 256, 15, 153),
          resized(large, 32, 16, 256, 10, 93),
          resized(large, 32, 8, 256, 5, 46),
          resized(large, 16, 8, 256, 2, 20),
          small,
          resized(small, 8, 4, 128, 0.5, 3.6)};
}

double frames_per_second(Graph graph, const Hardware& hardware, const BuildOptions& options) {
  const Compiler compiler(graph, hardware, options);
  double ms = 0;
  for (const Layer& layer : compiler.compile(whole_graph(graph)).layers) ms += layer.time_ms;
  return 1000 / ms;
}

void print_figures(const std::string& model, const std::string& cache) {
  BuildOptions options{.precision = pumice::Precision::Int8};
  options.shapes[""] = {1, 3, 224, 224};
  options.calib = read_calibration_cache(cache);
  Graph graph = onnx::import_model(onnx::read_model(model), options);
  options.calib = usable_scales(graph, options);
  simplify(graph);
  fmt::print(
      "| Target | Array | Buffer, KB | Nominal GB/s | NVIDIA, frames/s | Pumice, frames/s | Ratio |\n"
      "|---|---|---|---|---|---|---|\n");
  for (const auto& [hardware, rate, published] : primer_figures()) {
    const double ours = frames_per_second(graph, hardware, options);
    fmt::print("| {} | {}x{} | {} | {} | {} | {:.3g} | {:.2f} |\n", hardware.name, hardware.atomic_channels,
               hardware.atomic_kernels, hardware.banks * hardware.bank_bytes() / 1024, rate, published, ours,
               ours / published);
  }
}

}  // namespace
}  // namespace pumice::nvdla

int main(int argc, char** argv) try {
  if (argc != 3) {
    fmt::print(stderr, "usage: nvdla-figures resnet50.onnx resnet50.cache\n");
    return 2;
  }
  pumice::nvdla::print_figures(argv[1], argv[2]);
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
