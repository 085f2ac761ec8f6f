// The module's entry, and what concerns the whole process.
#include <unistd.h>

#include <deque>

#include "base/files.h"
#include "base/source_files.h"
#include "cli/notices.h"
#include "common.h"
#include "pumice/devices.h"
#include "pumice/error.h"
#include "pumice/plugin.h"
#include "pumice/version.h"
#include "runtime/program.h"
#include "targets/cuda/jit/nvrtc_folders.h"

namespace pumice::python {
namespace {

/// Taking the GIL can cost 5 ms where another thread is busy.
constexpr double kSignalCheckMs = 50;

void raise_in_python(const std::exception_ptr& thrown, void*) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object type =
        nb::module_::import_("pumice._errors").attr("BY_KIND")[static_cast<int>(error.kind())];
    PyErr_SetObject(type.ptr(), type(error.id(), error.cause(), error.fix()).ptr());
  }
}

void log_notice(std::string_view message) {
  const nb::gil_scoped_acquire acquired;
  nb::module_::import_("logging").attr("getLogger")("pumice").attr("warning")("%s", std::string(message));
}

nb::list describe_devices() {
  nb::list described;
  for (const DeviceInfo& device : list_devices())
    described.append(nb::make_tuple(device.name, device.available, device.description, device.fix));
  return described;
}

nb::tuple describe_nvrtc() {
  const DeviceStatus status = cuda::compiler_status();
  return nb::make_tuple("nvrtc", status.available, status.description, status.fix);
}

/// NVIDIA's package may be in another of Python's folders than Pumice is.
void look_for_nvrtc_on_python_path() {
  for (const nb::handle entry : nb::module_::import_("sys").attr("path")) {
    if (std::string folder; nb::try_cast(entry, folder) && folder.ends_with("-packages"))
      cuda::add_nvrtc_folder(folder + "/nvidia/*/lib");
  }
}

/// The text was made from `sources`, so it replaces none of their files.
void write_text(const std::string& path, const std::string& text,
                const std::vector<std::shared_ptr<SourceFiles>>& sources) {
  const std::deque<SourceScope> scopes(sources.begin(), sources.end());
  write_file_atomically(path, text);
}

void bind_source_files(nb::module_& module) {
  nb::class_<SourceFiles>(module, "SourceFiles")
      .def(nb::init())
      .def("add",
           [](SourceFiles& self, const std::string& path, const std::string& role) { self.add(path, role); })
      // A report may be pickled. The files that it came from mean nothing to another machine.
      .def("__reduce__", [](nb::handle self) { return nb::make_tuple(self.type(), nb::tuple()); });
  module.def("write_file", &write_text);
}

}  // namespace

LongCall::LongCall()
    : check_([this] {
        if (since_check_.ms() < kSignalCheckMs) return;
        // Python handles signals only in the main thread.
        if (::gettid() == ::getpid()) {
          const nb::gil_scoped_acquire acquired;
          if (PyErr_CheckSignals() != 0) throw nb::python_error();
        }
        since_check_ = {};
      }) {}

}  // namespace pumice::python

NB_MODULE(_native, module) {  // NOLINT(performance-unnecessary-value-param)
  using namespace pumice;
  using namespace pumice::python;
  // An engine in a global or a daemon thread outlives the module, which is no fault.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(raise_in_python);
  cli::redirect_notices(log_notice);
  look_for_nvrtc_on_python_path();

  module.def("version", [] { return std::string(version()); });
  module.def("devices", &describe_devices);
  module.def("nvrtc", &describe_nvrtc);
  module.def("load_plugin", &load_plugin);
  bind_source_files(module);
  bind_options(module);
  bind_engine(module);
  bind_context(module);
  bind_model(module);
  bind_reports(module);
  bind_rewrites(module);
  bind_frames(module);
  bind_loadables(module);
  bind_tensorrt(module);
}
