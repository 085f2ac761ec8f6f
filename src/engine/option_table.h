// Every option, once: for the flags, for Python's keywords, for OptionTexts, and for what an engine stores.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "pumice/options.h"

namespace pumice {

/// How a picture becomes a tensor. What is empty has its default.
struct ImageOptions {
  std::string preset, fit, interpolation, layout;
  double crop_fraction = 0;
  std::optional<float> scale;
  std::vector<float> mean, deviation;
  bool bgr = false;
  /// No flag sets it: a wrapped model's metadata says what its frames are.
  std::string frame_format;
};

/// BuildOptions, and the options that name files or otherwise mean something only beside a model.
struct AllOptions {
  BuildOptions options;
  ImageOptions image;
  std::string calib;
  std::vector<std::string> data, values, plugins;
  /// It is negative unless it is given.
  int seed = -1;
};

/// Where a command's help lists an option. Only some commands have those of the group Own.
enum class OptionGroup : std::uint8_t { Building, Dla, Image, Own };

struct Option {
  /// Python's keyword. It is null for a field that only a program can set.
  const char* name = nullptr;
  /// A switch whose flag starts with "--no-" is turned off by it.
  const char* flag = nullptr;
  const char* form = "";
  const char* help = "";
  /// Its key in an engine. It is null if it concerns only the machine that builds.
  const char* stored_as = nullptr;
  /// The range of a number.
  double min = 0, max = 0;
  OptionGroup group = OptionGroup::Building;
};

constexpr double kAnyInt = 2147483647;

void visit_dla_options(auto&& visit) {
  using enum OptionGroup;
  constexpr double kMostPoolBytes = 1LL << 40;
  visit(Option{"jetpack", "--jetpack", "VERSION",
               "Whose rules place the layers (default: 4.4.1 for xavier, 6 for orin)", "jetpack", 0, 0, Dla},
        &DlaOptions::jetpack);
  visit(Option{"dla_core", "--dla-core", "N", "Which core (default: 0)", "core", -kAnyInt, kAnyInt, Dla},
        &DlaOptions::core);
  visit(Option{"gpu_fallback", "--no-gpu-fallback", "",
               "Fail, with every cause, if a layer cannot run on the DLA", "gpu_fallback", 0, 0, Dla},
        &DlaOptions::gpu_fallback);
  visit(Option{"layer_devices", "--layer-device", "PATTERN=DEVICE",
               "gpu or dla, for the nodes that match; * is any text", "layer_devices", 0, 0, Dla},
        &DlaOptions::layer_devices);
  visit(Option{"dla_sram_bytes", "--dla-sram-bytes", "N", "Each subgraph's SRAM (default: 1 MiB)",
               "sram_bytes", 0, kMostPoolBytes, Dla},
        &DlaOptions::sram_bytes);
  visit(Option{"dla_local_dram_bytes", "--dla-local-dram-bytes", "N",
               "Its memory for activations (default: 1 GiB)", "local_dram_bytes", 0, kMostPoolBytes, Dla},
        &DlaOptions::local_dram_bytes);
  visit(Option{"dla_global_dram_bytes", "--dla-global-dram-bytes", "N",
               "Its memory for weights (default: 512 MiB)", "global_dram_bytes", 0, kMostPoolBytes, Dla},
        &DlaOptions::global_dram_bytes);
}

void visit_image_options(auto&& visit) {
  using enum OptionGroup;

  visit(Option{"preprocess", "--preprocess", "imagenet",
               "Central 87.5%, with ImageNet's mean and std; other flags amend it", nullptr, 0, 0, Image},
        &ImageOptions::preset);
  visit(Option{"fit", "--fit", "HOW", "stretch (default), crop or letterbox", nullptr, 0, 0, Image},
        &ImageOptions::fit);
  visit(Option{"crop_fraction", "--crop-fraction", "F", "Crop, and keep this share of the short side",
               nullptr, 0.01, 1, Image},
        &ImageOptions::crop_fraction);
  visit(Option{"interpolation", "--interpolation", "HOW", "bilinear (default) or bicubic, both antialiased",
               nullptr, 0, 0, Image},
        &ImageOptions::interpolation);
  visit(Option{"scale", "--scale", "X", "Default: 1/255 for a float input, 1 for an integer one", nullptr, 0,
               0, Image},
        &ImageOptions::scale);
  visit(Option{"mean", "--mean", "R,G,B", "Default: 0", nullptr, 0, 0, Image}, &ImageOptions::mean);
  visit(Option{"std", "--std", "R,G,B", "Default: 1", nullptr, 0, 0, Image}, &ImageOptions::deviation);
  visit(Option{"bgr", "--bgr", "", "The model takes blue first; --mean and --std are then in that order",
               nullptr, 0, 0, Image},
        &ImageOptions::bgr);
  visit(
      Option{"layout", "--layout", "nchw|nhwc", "Default: as the input's shape shows", nullptr, 0, 0, Image},
      &ImageOptions::layout);
}

/// Calls `visit(option, member)` for each, where `member` points into one of the structures of AllOptions.
void visit_options(auto&& visit) {
  using enum OptionGroup;

  visit(Option{"device", "--device", "DEVICE",
               "auto (default: cuda if there is one, else cpu), cuda, cpu or dla", "device"},
        &BuildOptions::device);
  visit(Option{"target", "--target", "TARGET",
               "A GPU (default: this machine's): sm_75 or later, orin-nano, orin-nx, orin-agx or thor. "
               "A DLA: orin (default), xavier, nv_full, nv_large or nv_small",
               "target"},
        &BuildOptions::target);
  visit(Option{"precision", "--precision", "TYPE",
               "fp32 (default; a DLA has none), tf32, fp16, bf16, int8 or fp8", "precision"},
        &BuildOptions::precision);
  visit(Option{"layer_precisions", "--layer-precision", "PATTERN=TYPE",
               "Another precision for the nodes that match; * is any text", "layer_precisions"},
        &BuildOptions::layer_precisions);
  visit(Option{"calib", "--calib", "FILE", "A calibration cache, for int8 or fp8"}, &AllOptions::calib);
  visit(Option{"data", "--data", "[NAME=]PATH", "Samples whose ranges make fp16 safe, or calibrate int8"},
        &AllOptions::data);
  visit(Option{"sparsity", "--sparsity", "MODE",
               "2:4 kernels: auto (default: where faster), off, always, or force (prune first)", "sparsity"},
        &BuildOptions::sparsity);
  visit(Option{"shapes", "--shape", "NAME=1x3x224x224", "The shape to tune an input for", "shapes"},
        &BuildOptions::shapes);
  visit(Option{"min_shapes", "--min-shape", "NAME=SHAPE", "The smallest that it may be", "min_shapes"},
        &BuildOptions::min_shapes);
  visit(Option{"max_shapes", "--max-shape", "NAME=SHAPE",
               "The largest that it may be; alone, open sizes start at 1", "max_shapes"},
        &BuildOptions::max_shapes);
  visit(Option{"extra_profiles", "--extra-profile", "NAME=MIN:OPT:MAX",
               "One more range of shapes, with its own kernels, and \";\" between inputs", "extra_profiles"},
        &BuildOptions::extra_profiles);
  visit(Option{"io_types", "--io-type", "[NAME=]TYPE",
               "Another type for an input or an output, such as fp16, uint8 or int32", "io_types"},
        &BuildOptions::io_types);
  visit(Option{"io_layouts", "--io-layout", "[NAME=]LAYOUT",
               "nhwc or nchw, for an input or an output; shapes then have that order", "io_layouts"},
        &BuildOptions::io_layouts);
  visit(Option{"carry", "--carry", "OUTPUT=INPUT",
               "An output that the next run takes as an input, such as a cache; * is any text", "carry"},
        &BuildOptions::carry);
  visit(Option{"values", "--value", "NAME=1,2|FILE", "Fix an input that decides a shape, an axis or a count"},
        &AllOptions::values);
  visit(Option{"threads", "--threads", "N", "CPU threads (default: one for each core)", "threads", 0, 4096},
        &BuildOptions::threads);
  visit(Option{"tune", "--no-tune", "", "Choose GPU kernels by the cost model, without timing them"},
        &BuildOptions::tune);
  visit(Option{"candidates", "--candidates", "N", "GPU kernels to time for each layer", nullptr, 1, 100000},
        &BuildOptions::candidates);
  visit(Option{"cache_dir", "--cache-dir", "DIR",
               "For compiled kernels and timings (default: ~/.cache/pumice)"},
        &BuildOptions::cache_dir);
  visit(Option{"nvrtc", "--nvrtc", "PATH",
               "NVRTC's library, or its folder (default: for a --target, the oldest that suits)"},
        &BuildOptions::nvrtc);
  visit(Option{"plugins", "--plugin", "FILE", "A library of custom operators"}, &AllOptions::plugins);
  visit(Option{"check_bounds", "--check-bounds", "",
               "Put guard bytes around every buffer, and fail if one is written", "check_bounds"},
        &BuildOptions::check_bounds);

  visit(Option{"strip", "--strip", "", "Leave the model out; the engine then cannot be rebuilt elsewhere",
               nullptr, 0, 0, Own},
        &BuildOptions::strip);
  visit(Option{"gpu", "--gpu", "N", "Which GPU runs it (default: 0)", nullptr, 0, 1023, Own},
        &BuildOptions::gpu);
  visit(Option{"seed", "--seed", "N", "For the model's random operators (default: a new one)", nullptr, 0,
               kAnyInt, Own},
        &AllOptions::seed);

  visit_dla_options(visit);
  visit_image_options(visit);

  visit(Option{.stored_as = "values"}, &BuildOptions::values);
  visit(Option{.stored_as = "calib"}, &BuildOptions::calib);
  visit(Option{.stored_as = "ranges"}, &BuildOptions::ranges);
  visit(Option{.stored_as = "dla"}, &BuildOptions::dla);
  visit(Option{.stored_as = "keep_activations"}, &BuildOptions::keep_activations);
  visit(Option{.stored_as = "made_up_scales"}, &BuildOptions::made_up_scales);
}

}  // namespace pumice
