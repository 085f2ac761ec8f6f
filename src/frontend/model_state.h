// An ONNX model or an engine, under the options that a user gave. Every front end builds through this.
#pragma once

#include <optional>

#include "api/input_files.h"
#include "api/request.h"
#include "engine/engine_file.h"

namespace pumice {

class ModelState {
 public:
  /// Each loads the request's plugins first.
  ModelState(const std::string& path, Request request);
  /// `path` may be empty, for a model with no external data.
  ModelState(const Bytes& file, const std::string& path, Request request);

  const Request& request() const { return request_; }
  bool is_engine() const { return engine_.has_value(); }
  /// As files are read for them: a size is -1 where the model, the engine and --shape all leave it open.
  const std::vector<io::InputSlot>& inputs() const { return inputs_; }
  BuildOptions& options() { return options_; }
  RunOptions& run_options() { return run_; }
  /// Null for an ONNX model.
  const EngineFile* engine_file() const { return engine_ ? &*engine_ : nullptr; }
  /// The file, or the one that the engine holds.
  const onnx::ModelFile& onnx();

  /// Has an ONNX model built for these tensors, where no flag says otherwise. They must suit its inputs.
  void specialise(const NamedTensors& tensors);

  /// Each of `files` is [NAME=]FILE.
  NamedTensors read_inputs(const std::vector<std::string>& files) const;
  /// For the inputs that have no fixed value. Each of `paths` is [NAME=]PATH, and `flag` is for messages.
  OpenSamples samples(const std::vector<std::string>& paths, const std::string& flag = "--data") const;
  /// Those that --data names.
  Samples samples() const { return samples(request_.data).samples; }
  /// Measures the scales or the ranges that the precision needs. build() does so for --data.
  void learn_from(const Samples& data, const CalibrationOptions& how = {});

  /// Compiles it, even if it is an engine already.
  Engine build();
  /// build(), for which an engine forgets its GPU, unless a target is named again.
  Engine build_anew();
  /// An engine stays as it is, unless the flags ask for another. Its device need not be present.
  Engine current();
  /// current(), on its device.
  Engine ready();
  /// current(), with no kernels compiled where none will be timed.
  Engine to_explain(bool may_run);

 private:
  explicit ModelState(Request request);
  void take_request();
  bool keeps_engine() const;

  Request request_;
  std::optional<onnx::ModelFile> onnx_;
  std::optional<EngineFile> engine_;
  std::vector<io::InputSlot> inputs_;
  BuildOptions options_;
  RunOptions run_;
};

}  // namespace pumice
