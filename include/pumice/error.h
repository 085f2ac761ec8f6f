#pragma once

#include <stdexcept>
#include <string>

namespace pumice {

enum class ErrorKind {
  BadInput,           ///< A file, an option or a tensor is wrong.
  Unsupported,        ///< The model is valid, but Pumice cannot run it.
  DeviceUnavailable,  ///< A GPU, its driver or a library is missing.
  RunFailed,          ///< The device or the system failed, or a check did.
  Internal,           ///< A fault in Pumice.
};

/// Everything that Pumice throws. `what()` is the whole message, ready to print.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, std::string id, std::string cause, std::string fix = {});

  ErrorKind kind() const { return kind_; }
  /// Stable, such as "input-shape".
  const std::string& id() const { return id_; }
  const std::string& cause() const { return cause_; }
  /// The next step for the user.
  const std::string& fix() const { return fix_; }

 private:
  ErrorKind kind_;
  std::string id_, cause_, fix_;
};

}  // namespace pumice
