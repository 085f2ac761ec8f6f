// What the bindings share. They are the private module pumice._native, whose types are in _native.pyi.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/vector.h>

#include <string>
#include <string_view>

#include "base/interruption.h"
#include "base/stopwatch.h"

namespace nanobind::detail {

/// Names in a model, like paths, need not be UTF-8. Their other bytes pass as os.fsdecode() has them.
template <>
struct type_caster<std::string> {
  NB_TYPE_CASTER(std::string, const_name("str"))

  bool from_python(handle source, std::uint32_t, cleanup_list*) noexcept {
    const object encoded = steal(PyUnicode_AsEncodedString(source.ptr(), "utf-8", "surrogateescape"));
    if (!encoded.is_valid()) {
      PyErr_Clear();
      return false;
    }
    value.assign(PyBytes_AsString(encoded.ptr()), PyBytes_Size(encoded.ptr()));
    return true;
  }

  static handle from_cpp(const std::string& text, rv_policy, cleanup_list*) noexcept {
    return PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogateescape");
  }
};

}  // namespace nanobind::detail

namespace pumice::python {

namespace nb = nanobind;

/// While one lives, other Python threads run, and Ctrl-C stops the work at its next interruption point.
class LongCall {
 public:
  LongCall();

 private:
  Stopwatch since_check_;
  InterruptionCheck check_;
  nb::gil_scoped_release released_;
};
using Interruptible = nb::call_guard<LongCall>;

void bind_context(nb::module_& module);
void bind_engine(nb::module_& module);
void bind_frames(nb::module_& module);
void bind_loadables(nb::module_& module);
void bind_model(nb::module_& module);
void bind_options(nb::module_& module);
void bind_reports(nb::module_& module);
void bind_rewrites(nb::module_& module);
void bind_tensorrt(nb::module_& module);

}  // namespace pumice::python
