// A model's config.pbtxt, as Triton hands it over.
#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>

#include "common/runner.h"
#include "pumice/model.h"
#include "triton/triton_api.h"

namespace pumice::triton {

/// An instance's device.
struct Place {
  bool is_cpu = true;
  int gpu = 0;

  bool operator<(const Place& other) const {
    return std::pair(is_cpu, gpu) < std::pair(other.is_cpu, other.gpu);
  }
};

class Config {
 public:
  explicit Config(ModelHandle* handle);

  /// The engine or the ONNX file of this version.
  std::filesystem::path model_file() const;
  /// The parameters that name Pumice's options. The others get a warning.
  OptionTexts option_texts() const;
  Place first_place() const;
  int cpu_instances() const;

  /// The most rows in a batch. It is 0 where Triton joins no requests.
  std::int64_t max_batch_size() const;
  /// Whether the configuration leaves it to the back end to say if the first axis is a batch.
  bool leaves_batching_open() const;
  /// With the batch axis, and -1 for an open size. It is nothing for an input that is not listed.
  std::optional<hosts::Sizes> input_shape(const std::string& name) const;

  /// Lists the engine's inputs and outputs where they are missing, and tells Triton.
  void complete(const Engine& engine, std::int64_t max_batch_size);
  /// Refuses a configuration that the engine cannot serve.
  void check_against(const Engine& engine) const;
  /// The types in which the engine's inputs or outputs travel. `role` is "input" or "output".
  std::vector<DataType> types_of(const char* role, const std::vector<TensorInfo>& tensors) const;

 private:
  const nlohmann::json* find(const char* role, const std::string& name) const;
  bool is_sequence_control(const std::string& name) const;
  hosts::Sizes shape_of(const nlohmann::json& entry) const;
  void check_tensor(const char* role, const nlohmann::json& entry,
                    const std::vector<TensorInfo>& tensors) const;

  ModelHandle* handle_;
  std::filesystem::path folder_;
  bool may_complete_ = false;
  nlohmann::json json_;
};

}  // namespace pumice::triton
