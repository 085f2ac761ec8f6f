// Between Python's arrays and Pumice's tensors, through DLPack.
#pragma once

#include <nanobind/ndarray.h>

#include "common.h"
#include "pumice/engine.h"

namespace pumice::python {

/// From name_of().
DataType type_named(const std::string& name);

/// Keeps Python's arrays alive while C++ uses their memory. It is made and dropped with the GIL held.
class Loan {
 public:
  /// It copies only an array that is not dense, aligned and in this machine's byte order.
  NamedTensors tensors(const nb::dict& arrays);
  /// The array must be dense, and on this GPU or, with none, on the host. `name` is for messages.
  Buffer buffer(nb::handle given, const std::string& name, std::optional<int> gpu, bool is_written);

 private:
  Tensor tensor(nb::handle given, const std::string& name);

  std::vector<nb::ndarray<nb::ro>> arrays_;
};

/// For tensors that outlive the call.
NamedTensors copied_tensors(const nb::dict& arrays);

/// It shares the elements.
nb::object to_numpy(const Tensor& tensor);

}  // namespace pumice::python
