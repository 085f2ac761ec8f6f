// Compiled kernels and their timings, kept between builds. An entry is a file named by the hash of all that
// it depends on, so none is ever stale, and the folder can be deleted at any time.
#pragma once

#include <atomic>
#include <optional>
#include <string>

#include "pumice/options.h"

namespace pumice::cuda {

class DiskCache {
 public:
  explicit DiskCache(const BuildOptions& options);

  /// Nothing if there is no such entry, or if it is damaged.
  std::optional<Bytes> find(std::string_view kind, std::string_view key) const;
  /// A folder that cannot be written is noticed once, and the build goes on without it.
  void store(std::string_view kind, std::string_view key, std::string_view contents) const;

 private:
  std::string path_of(std::string_view kind, std::string_view key) const;

  std::string folder_;
  Notice notice_;
  mutable std::atomic<bool> failed_ = false;
};

}  // namespace pumice::cuda
