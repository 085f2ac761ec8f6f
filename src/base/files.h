#pragma once

#include <span>
#include <string>
#include <string_view>

#include "pumice/tensor.h"

namespace pumice {

/// The whole file. `role` ("model", "engine") names it in the message if it cannot be read.
Bytes read_file(const std::string& path, std::string_view role);

/// Up to `size` bytes from `offset`: fewer where the file ends.
Bytes read_file_part(const std::string& path, std::string_view role, std::size_t offset, std::size_t size);

/// Writes beside `path` and renames, so that `path` is either whole or as it was.
void write_file_atomically(const std::string& path, std::span<const std::string_view> pieces);
void write_file_atomically(const std::string& path, std::string_view contents);

/// Throws what writing `path` would, so that long work need not be done first.
void check_writable(const std::string& path);

/// Makes the folder and those above it, where they are missing.
void make_folders(const std::string& path);
bool is_folder(const std::string& path);
bool is_regular_file(const std::string& path);
bool file_exists(const std::string& path);

/// 128 bits of XXH3 as 32 hex digits.
std::string fingerprint(std::string_view contents);

}  // namespace pumice
