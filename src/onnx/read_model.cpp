// A model's file, and the files of external data beside it.
#include <sys/stat.h>

#include <algorithm>
#include <cstdlib>

#include "base/errors.h"
#include "base/files.h"
#include "base/text.h"
#include "onnx/import.h"
#include "onnx/model.h"

namespace pumice::onnx {
namespace {

/// With its closing slash.
std::string folder_of(const std::string& path) {
  const std::size_t slash = path.rfind('/');
  return slash == std::string::npos ? "./" : path.substr(0, slash + 1);
}

std::optional<std::string> without_links(const std::string& path) {
  const std::unique_ptr<char, void (*)(void*)> resolved(realpath(path.c_str(), nullptr), std::free);
  return resolved ? std::optional<std::string>(resolved.get()) : std::nullopt;
}

bool climbs_out(const std::string& location) {
  return location.starts_with('/') || location.find('\0') != std::string::npos ||
         ("/" + location + "/").find("/../") != std::string::npos;
}

/// Download caches keep a model and its data as links into one folder, so that folder counts too.
bool lies_with_model(const std::string& resolved, const std::string& model_path) {
  const std::optional<std::string> folder = without_links(folder_of(model_path));
  const std::optional<std::string> model = without_links(model_path);
  return (folder && resolved.starts_with(folder->ends_with('/') ? *folder : *folder + "/")) ||
         (model && resolved.starts_with(folder_of(*model)));
}

/// Without links.
std::string find_external_data(const std::string& model_path, std::string location,
                               const std::string& tensor) {
  const std::string subject =
      fmt::format("tensor {} has its data in {}", in_quotes(tensor), in_quotes(location));
  std::replace(location.begin(), location.end(), '\\', '/');
  const std::string path = folder_of(model_path) + location;
  const std::optional<std::string> resolved = without_links(path);
  if (climbs_out(location) ||
      (resolved && !location.empty() && !lies_with_model(*resolved + "/", model_path))) {
    bad_input("external-data-outside", subject + ", which is outside the model's folder",
              "save the model again, with its data in its own folder");
  }
  if (!resolved || location.empty()) {
    bad_input("external-data-missing",
              fmt::format("{}, which is missing: there is no {}", subject, in_quotes(path)),
              "put that file beside the model, under that name; it was written with it");
  }
  struct stat status {};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) {
    bad_input("external-data-missing", subject + ", which is not a plain file", "export the model again");
  }
  return *resolved;
}

}  // namespace

ModelFile read_model(const std::string& path) {
  ModelFile file{.path = path, .proto = read_file(path, "model")};
  // One file may be spelled in many ways.
  std::map<std::string, Bytes> by_path;
  for (const auto& [location, tensor] : parse_model(file.proto, path).external_files) {
    const auto entry = by_path.try_emplace(find_external_data(path, location, tensor));
    if (entry.second) entry.first->second = read_file(entry.first->first, "external data");
    file.external[location] = entry.first->second;
  }
  return file;
}

Tensor read_tensor_proto(const std::string& path) {
  return load_tensor(parse_tensor(read_file(path, "tensor"), path), {});
}

}  // namespace pumice::onnx
