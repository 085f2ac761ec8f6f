// Compiles a model to one loadable, simulates it, and compares it with the reference.
#pragma once

#include <gtest/gtest.h>

#include <functional>

#include "support/graph_builder.h"
#include "targets/nvdla/compiler/compiler.h"
#include "targets/nvdla/loadable/loadable.h"

namespace pumice::test::dla_compiler {

enum class Numbers : std::uint8_t { Fp16, Calibrated, Symmetric, Asymmetric };

struct Setting {
  const nvdla::Hardware& hardware;
  Numbers numbers;

  std::string name() const;
};

/// FP16 on nv_full, and each kind of INT8 on each configuration.
std::vector<Setting> every_setting();

/// A builder for a model that is written once, and comes out in floats or with Q/DQ nodes.
class Net : public GraphBuilder {
 public:
  using Range = std::pair<float, float>;

  Net(Numbers numbers, std::vector<Range> ranges) : numbers_(numbers), ranges_(std::move(ranges)) {}

  /// Marks a tensor that a Q/DQ model quantizes.
  ValueId stored(ValueId x);
  ValueId image(Shape shape) { return stored(input(std::move(shape))); }
  WeightsSpec weight_kind() const { return {.quantized = numbers_ >= Numbers::Symmetric}; }
  ValueId convolution(ValueId x, std::int64_t filters, WindowSpec window = {}, std::int64_t groups = 1) {
    return conv(x, {filters, std::move(window), groups, weight_kind()});
  }
  std::int64_t size(ValueId x, int axis) const { return shape(x)[axis].value(); }

  std::vector<ValueId> marks;

 private:
  Numbers numbers_;
  std::vector<Range> ranges_;
};

using Model = std::function<std::vector<ValueId>(Net&)>;

struct Outcome {
  /// Of the first node that was refused. Then nothing else is set.
  std::optional<Decision> refusal;
  nvdla::CompiledPiece compiled;
  /// Empty if each layer, given the device's own inputs, is within a step of the reference, or in FP16 within
  /// its rounding, and the outputs are near the reference's.
  std::string errors;
  /// Of the outputs against the model in floats, in relative L2.
  double largest_error = 0;

  nvdla::Loadable loadable() const { return nvdla::read_loadable(compiled.executable.loadable.text()); }
  std::int64_t count_of(nvdla::Engine engine) const;
  /// All that the layers' decisions of a rule say.
  std::string said(std::string_view rule) const;
};

Outcome run_model(const Model& model, const Setting& setting, BuildOptions options = {});

testing::AssertionResult is_right(const Outcome& outcome);
testing::AssertionResult mentions(const std::string& text, std::string_view part);
void expect_right_everywhere(const Model& model);

}  // namespace pumice::test::dla_compiler
