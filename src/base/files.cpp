#include "base/files.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <set>
#include <system_error>

#include "base/errors.h"
#include "base/open_file.h"
#include "base/source_files.h"
#include "base/text.h"

namespace pumice {
namespace {

[[noreturn]] void cannot_read(const std::string& path, std::string_view role, int code) {
  if (code == ENOENT) {
    bad_input("file-missing", fmt::format("the {} {} does not exist", role, in_quotes(path)),
              "check the path");
  }
  bad_input("file-unreadable",
            fmt::format("the {} {} cannot be read: {}", role, in_quotes(path),
                        code == EISDIR ? "it is a folder" : std::generic_category().message(code)),
            code == EACCES ? "check its permissions" : "give the path of a file");
}

[[noreturn]] void cannot_write(const std::string& path, int code) {
  const bool full = code == ENOSPC || code == EDQUOT || code == EFBIG;
  std::string reason = std::generic_category().message(code);
  if (code == ENOENT) reason = "its folder does not exist";
  if (code == EISDIR) reason = "it is a folder";
  throw Error(
      full || code == EIO ? ErrorKind::RunFailed : ErrorKind::BadInput, "file-unwritable",
      fmt::format("{} cannot be written: {}", in_quotes(path), reason),
      full ? "free some space, or write to another disk" : "name a file in a folder that you can write to");
}

/// Fills `buffer` unless the file ends first. Gives the bytes read, or -1.
ssize_t read_up_to(const OpenFile& file, const Bytes& buffer) {
  std::size_t done = 0;
  while (done < buffer.size()) {
    const ssize_t count = ::read(file.descriptor(), buffer.data() + done, buffer.size() - done);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) return -1;
    if (count > 0) done += count;
  }
  return static_cast<ssize_t>(done);
}

bool write_pieces(const OpenFile& file, std::span<const std::string_view> pieces) {
  if (!file.is_open()) return false;
  for (std::string_view piece : pieces) {
    while (!piece.empty()) {
      const ssize_t count = ::write(file.descriptor(), piece.data(), piece.size());
      if (count < 0 && errno != EINTR) return false;
      if (count > 0) piece.remove_prefix(count);
    }
  }
  return true;
}

/// Writing past the limit would raise SIGXFSZ, which ends a process with no message.
void check_size_limit(const std::string& path, std::span<const std::string_view> pieces) {
  std::size_t size = 0;
  for (const std::string_view piece : pieces) size += piece.size();
  rlimit limit{};
  if (::getrlimit(RLIMIT_FSIZE, &limit) != 0 || size <= limit.rlim_cur) return;
  throw Error(ErrorKind::RunFailed, "file-unwritable",
              fmt::format("{} cannot be written: it takes {}, and this process has a file-size limit of {}",
                          in_quotes(path), bytes_text(static_cast<double>(size)),
                          bytes_text(static_cast<double>(limit.rlim_cur))),
              "raise the limit, which `ulimit -f` sets");
}

std::string folder_of_file(const std::string& path) {
  const std::size_t slash = path.rfind('/');
  return slash == std::string::npos ? "./" : path.substr(0, slash + 1);
}

/// Where the file system allows, the file has no name until it is whole, so a killed process leaves nothing.
bool write_new_file(const std::string& path, std::span<const std::string_view> pieces) {
  if (const OpenFile unnamed(folder_of_file(path), O_TMPFILE | O_WRONLY); unnamed.is_open()) {
    if (!write_pieces(unnamed, pieces)) return false;
    const std::string handle = fmt::format("/proc/self/fd/{}", unnamed.descriptor());
    if (::linkat(AT_FDCWD, handle.c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW) == 0) return true;
  }
  ::unlink(path.c_str());
  return write_pieces(OpenFile(path, O_CREAT | O_EXCL | O_WRONLY), pieces);
}

}  // namespace

Bytes read_file(const std::string& path, std::string_view role) {
  const OpenFile file(path, O_RDONLY);
  struct stat status {};
  if (!file.is_open() || ::fstat(file.descriptor(), &status) != 0) cannot_read(path, role, errno);
  if (S_ISDIR(status.st_mode)) cannot_read(path, role, EISDIR);
  if (S_ISREG(status.st_mode)) {
    SourceScope::add(path, role);
    const Bytes contents(status.st_size);
    const ssize_t count = read_up_to(file, contents);
    if (count < 0) cannot_read(path, role, errno);
    return contents.slice(0, count);
  }
  if (!S_ISFIFO(status.st_mode)) {
    bad_input("file-unreadable", fmt::format("the {} {} is a device, not a file", role, in_quotes(path)),
              "give the path of a file");
  }
  std::string piped;
  const Bytes chunk(1 << 16);
  while (const ssize_t count = read_up_to(file, chunk)) {
    if (count < 0) cannot_read(path, role, errno);
    piped += chunk.text().substr(0, count);
  }
  return Bytes::copy_of(piped.data(), piped.size());
}

Bytes read_file_part(const std::string& path, std::string_view role, std::size_t offset, std::size_t size) {
  const OpenFile file(path, O_RDONLY);
  struct stat status {};
  if (!file.is_open() || ::fstat(file.descriptor(), &status) != 0) cannot_read(path, role, errno);
  const auto length = static_cast<std::size_t>(status.st_size);
  if (offset >= length) return {};
  if (::lseek(file.descriptor(), static_cast<off_t>(offset), SEEK_SET) < 0) cannot_read(path, role, errno);
  const Bytes part(std::min(size, length - offset));
  const ssize_t count = read_up_to(file, part);
  if (count < 0) cannot_read(path, role, errno);
  return part.slice(0, count);
}

StagedFile::StagedFile(std::string path, std::span<const std::string_view> pieces) : path_(std::move(path)) {
  struct stat status {};
  const bool exists = ::stat(path_.c_str(), &status) == 0;
  if (exists && !S_ISREG(status.st_mode)) {
    // A pipe or a device, such as /dev/null, must not be replaced.
    if (!write_pieces(OpenFile(path_, O_WRONLY), pieces)) cannot_write(path_, errno);
    return;
  }
  SourceScope::check_output(path_);
  check_size_limit(path_, pieces);
  // Through a symbolic link, the file that it names is replaced.
  std::array<char, PATH_MAX> resolved{};
  target_ = ::realpath(path_.c_str(), resolved.data()) != nullptr ? resolved.data() : path_;
  static std::atomic<int> serial;
  beside_ = fmt::format("{}.pumice-{}-{}.tmp", folder_of_file(target_), ::getpid(), serial++);
  if (!write_new_file(beside_, pieces)) {
    const int code = errno;
    ::unlink(beside_.c_str());
    cannot_write(path_, code);
  }
  // A private file stays private.
  if (exists) ::chmod(beside_.c_str(), status.st_mode & 0777);
}

StagedFile::~StagedFile() {
  if (!beside_.empty()) ::unlink(beside_.c_str());
}

void StagedFile::commit() {
  if (!beside_.empty() && std::rename(beside_.c_str(), target_.c_str()) != 0) cannot_write(path_, errno);
  beside_.clear();
}

void write_file_atomically(const std::string& path, std::span<const std::string_view> pieces) {
  StagedFile(path, pieces).commit();
}

void write_file_atomically(const std::string& path, std::string_view contents) {
  write_file_atomically(path, std::span<const std::string_view>(&contents, 1));
}

void make_folders(const std::string& path) {
  for (std::size_t end = 0; end != std::string::npos;) {
    end = path.find('/', end + 1);
    const std::string folder = path.substr(0, end);
    if (is_folder(folder) || ::mkdir(folder.c_str(), 0777) == 0) continue;
    const int code = errno;
    if (is_folder(folder)) continue;  // Another process has just made it.
    bad_input("folder-unwritable",
              fmt::format("the folder {} cannot be made: {}", in_quotes(folder),
                          code == EEXIST ? "a file has its name" : std::generic_category().message(code)),
              "name a folder that you can write to");
  }
}

bool is_folder(const std::string& path) {
  struct stat status {};
  return ::stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode);
}

bool is_regular_file(const std::string& path) {
  struct stat status {};
  return ::stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode);
}

bool file_exists(const std::string& path) { return ::access(path.c_str(), F_OK) == 0; }

void check_writable(const std::string& path) {
  if (path.empty()) cannot_write(path, ENOENT);
  struct stat status {};
  const bool exists = ::stat(path.c_str(), &status) == 0;
  if (exists && S_ISDIR(status.st_mode)) cannot_write(path, EISDIR);
  if (exists && !S_ISREG(status.st_mode)) return;
  if (::access(folder_of_file(path).c_str(), W_OK) != 0) cannot_write(path, errno);
  SourceScope::expect_output(path);
}

void check_outputs(const std::vector<std::string>& paths) {
  std::set<std::filesystem::path> seen;
  for (const std::string& path : paths) {
    if (path.empty() || path == "-") continue;
    check_writable(path);
    if (file_exists(path) && !is_regular_file(path)) continue;
    std::error_code unreadable;
    if (!seen.insert(std::filesystem::weakly_canonical(std::filesystem::absolute(path), unreadable)).second)
      bad_input("usage", "two of the outputs are " + in_quotes(path), "give each its own path");
  }
}

std::string fingerprint(std::string_view contents) {
  const XXH128_hash_t hash = XXH3_128bits(contents.data(), contents.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

}  // namespace pumice
