// What a file is, when it is not the model that it was taken for.
#include <algorithm>
#include <climits>

#include "base/errors.h"
#include "base/text.h"
#include "onnx/limits.h"
#include "onnx/model.h"
#include "onnx/varint.h"

namespace pumice::onnx {
namespace {

struct FileKind {
  std::string id, what, fix;
};

constexpr std::string_view kUnpackAdvice = "unpack it, and give the .onnx file inside";
constexpr std::string_view kDownloadAdvice =
    "download or copy it again, and compare its size with the original's";

bool has_at(std::string_view contents, std::size_t offset, std::string_view mark) {
  return contents.size() >= offset && contents.substr(offset).starts_with(mark);
}

bool has_near_start(std::string_view contents, std::string_view mark) {
  return contents.substr(0, 4096).find(mark) != std::string_view::npos;
}

/// In lower case, without a byte-order mark or leading space.
std::string leading_text(std::string_view contents) {
  if (contents.starts_with("\xEF\xBB\xBF")) contents.remove_prefix(3);
  contents.remove_prefix(std::min(contents.size(), contents.find_first_not_of(" \t\r\n")));
  return lower_case(contents.substr(0, 64));
}

std::optional<FileKind> other_framework(std::string_view contents) {
  const bool is_zip = contents.starts_with("PK\3\4");
  const bool is_pickle = contents.size() > 2 && contents[0] == '\x80' && contents[1] >= 2 && contents[1] <= 5;
  if ((is_zip && has_near_start(contents, ".pkl")) || (is_zip && has_near_start(contents, "/data/")) ||
      is_pickle) {
    return FileKind{"model-is-checkpoint", "a PyTorch checkpoint or another Python pickle",
                    "load it in PyTorch, and export it with torch.onnx.export"};
  }
  if (has_at(contents, 8, "{\"") && has_at(contents, 5, {"\0\0\0", 3})) {
    return FileKind{"model-is-checkpoint", "a safetensors file, which holds weights but no graph",
                    "load it in PyTorch, and export the model with torch.onnx.export"};
  }
  if (contents.starts_with("ptrt") || contents.starts_with("ftrt") ||
      (has_at(contents, 4, "{\"") && has_near_start(contents, "}ftrt"))) {
    return FileKind{"model-is-tensorrt-engine", "a TensorRT engine, which only TensorRT can load",
                    "give the ONNX model that it was built from"};
  }
  if (has_at(contents, 4, "TFL3")) {
    return FileKind{"model-not-onnx", "a TensorFlow Lite model", "convert it with tf2onnx --tflite"};
  }
  if (has_at(contents, 4, "ORTM")) {
    return FileKind{"model-not-onnx", "a model in ONNX Runtime's own format",
                    "give the .onnx file that it was made from"};
  }
  if (contents.starts_with("\x89HDF")) {
    return FileKind{"model-not-onnx", "an HDF5 file, such as a Keras model",
                    "convert it with tf2onnx --keras"};
  }
  if (contents.starts_with("\x93NUMPY")) {
    return FileKind{"model-not-onnx", "a NumPy array", "give the model first, and this file with --input"};
  }
  return std::nullopt;
}

std::optional<FileKind> archive_kind(std::string_view contents) {
  struct Signature {
    std::string_view name, mark;
    std::size_t offset = 0;
  };
  for (const Signature& signature :
       {Signature{"zip", "PK\3\4"}, Signature{"gzip", "\x1f\x8b"}, Signature{"bzip2", "BZh"},
        Signature{"xz", "\3757zXZ"}, Signature{"zstd", "\x28\xb5\x2f\xfd"}, Signature{"7z", "7z\xbc\xaf"},
        Signature{"RAR", "Rar!"}, Signature{"tar", "ustar", 257}}) {
    if (has_at(contents, signature.offset, signature.mark)) {
      return FileKind{"model-is-archive", fmt::format("an archive ({})", signature.name),
                      std::string(kUnpackAdvice)};
    }
  }
  return std::nullopt;
}

std::optional<FileKind> text_kind(std::string_view contents) {
  if (is_lfs_pointer(contents)) {
    return FileKind{"model-is-lfs-pointer", "a Git LFS pointer, which stands in for the model",
                    "run `git lfs pull` in its repository"};
  }
  const std::string text = leading_text(contents);
  if (text.starts_with("<!doctype") || text.starts_with("<html") || text.starts_with("<?xml") ||
      text.starts_with("<head") || text.starts_with("<!--")) {
    return FileKind{"model-is-web-page", "a web page",
                    "download the file itself (the raw or download link), not the page that shows it"};
  }
  if (text.starts_with("{") || text.starts_with("ir_version")) {
    return FileKind{"model-not-onnx", "text (JSON or protobuf's text form)",
                    "give a binary model, as onnx.save writes for a name that ends in .onnx"};
  }
  return std::nullopt;
}

/// For a file that starts as a model does: follows its outermost fields, to see whether they end with it.
FileKind broken_model(std::string_view contents) {
  constexpr int kVarint = 0, kSized = 2, kOpsetField = 8, kGraphField = 7;
  const auto cut_short = [&](const std::string& detail) {
    return FileKind{"model-cut-short", fmt::format("cut short: it has {} bytes, {}", contents.size(), detail),
                    std::string(kDownloadAdvice)};
  };
  FileKind damaged{
      "model-damaged",
      fmt::format("damaged: it starts as an ONNX model but does not parse as one (or its subgraphs "
                  "nest more than {} deep)",
                  kDeepestNesting),
      std::string(kDownloadAdvice)};
  bool has_opset = false, has_graph = false;
  for (std::string_view rest = contents; !rest.empty();) {
    const std::optional<std::uint64_t> tag = take_varint(rest);
    if (tag && *tag % 8 != kVarint && *tag % 8 != kSized) return damaged;
    const std::optional<std::uint64_t> number = take_varint(rest);
    if (!tag || !number) return rest.empty() ? cut_short("and ends inside a field") : damaged;
    if (*tag % 8 == kVarint) continue;
    if (*number > rest.size()) {
      return cut_short(fmt::format("and needs at least {} more", *number - rest.size()));
    }
    rest.remove_prefix(*number);
    has_opset |= *tag / 8 == kOpsetField;
    has_graph |= *tag / 8 == kGraphField;
  }
  if (!has_graph) return cut_short("and ends before its graph");
  return has_opset ? damaged : cut_short("and ends before it names its opset");
}

FileKind kind_of_file(std::string_view contents) {
  if (contents.empty()) return {"model-empty", "empty", std::string(kDownloadAdvice)};
  for (const auto recognise : {other_framework, archive_kind, text_kind}) {
    if (std::optional<FileKind> kind = recognise(contents)) {
      kind->what += "; it is not an ONNX model";
      return *kind;
    }
  }
  if (contents.front() != '\x08') {
    return {"model-not-onnx", "not an ONNX model", "give a model in ONNX's binary form, or a Pumice engine"};
  }
  if (contents.size() > INT_MAX) {
    return {"model-too-large", "over 2 GiB, which is more than an ONNX file can hold",
            "save it with onnx.save(model, path, save_as_external_data=True)"};
  }
  return broken_model(contents);
}

}  // namespace

bool is_lfs_pointer(std::string_view contents) {
  return contents.size() < 1024 && leading_text(contents).starts_with("version https://git-lfs");
}

void refuse_model_file(std::string_view contents, const std::string& path) {
  const FileKind kind = kind_of_file(contents);
  bad_input(kind.id, fmt::format("{} is {}", in_quotes(path), kind.what), kind.fix);
}

}  // namespace pumice::onnx
