// What the instances of one model share.
#pragma once

#include <map>
#include <mutex>

#include "triton/config.h"

namespace pumice::triton {

/// Those that the server may run on.
int usable_cores();

class ServedModel {
 public:
  /// It builds or loads the first instance's engine, and completes the configuration from that.
  explicit ServedModel(ModelHandle* handle);

  /// Instances in one place share an engine.
  Engine engine_for(const Place& place);
  const Config& config() const { return config_; }

 private:
  Engine open(const Place& place) const;

  Config config_;
  OptionTexts options_;
  std::mutex opening_;
  std::map<Place, Engine> engines_;
};

}  // namespace pumice::triton
