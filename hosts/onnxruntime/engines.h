// The engines of one part of a model. ONNX Runtime gives open sizes only as it runs, so engines are built
// then.
#pragma once

#include <list>
#include <mutex>

#include "common/runner.h"
#include "onnxruntime/ort.h"
#include "pumice/model.h"

namespace pumice::ort {

class Engines {
 public:
  /// Gives the model again, with these shapes declared for some of its inputs.
  using Reopen = std::function<Model(const InputShapes&)>;

  /// The names are those of the inputs and outputs of run(), in order. `reopen` may be empty.
  Engines(Model model, Reopen reopen, std::vector<std::string> inputs, std::vector<std::string> outputs,
          Log log);

  /// Nothing if the engine must wait for the sizes or the values of a run.
  std::optional<Engine> build_ahead();

  /// Several threads may call it at once.
  void run(const std::vector<hosts::Scattered>& inputs, const hosts::Runner::Destination& destination,
           void* stream);

 private:
  struct Built;
  using Shapes = std::vector<hosts::Sizes>;
  /// The inputs whose values an engine holds as constants.
  enum class Fixed : std::uint8_t { None, Deciding, AllSmall };

  std::shared_ptr<Built> adopt(const Engine& engine) const;
  /// Gives whether any was missing or wrong.
  bool mend_declarations(const std::vector<hosts::Scattered>& inputs);
  std::shared_ptr<Built> find_or_build(const std::vector<hosts::Scattered>& inputs, void* stream);
  /// Null if the model can have no open engine.
  std::shared_ptr<Built> build_open(const std::vector<hosts::Scattered>& inputs, void* stream);
  std::shared_ptr<Built> build(const std::vector<hosts::Scattered>& inputs, bool is_open, void* stream);

  Model model_;
  Reopen reopen_;
  std::vector<std::string> inputs_, outputs_;
  Log log_;

  std::mutex mutex_;
  /// The most recently used is first.
  std::list<std::shared_ptr<Built>> built_;
  Fixed fixed_ = Fixed::None;
  InputShapes mended_shapes_;
  bool may_be_open_ = true;
};

}  // namespace pumice::ort
