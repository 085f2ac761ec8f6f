// Files and errors in tests.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

namespace pumice::test {

/// A temporary folder, removed with all that is in it.
class ScratchFolder {
 public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  std::string path(const std::string& name = {}) const { return root_ + "/" + name; }
  /// Gives its path.
  std::string write(const std::string& name, std::string_view contents) const;
  /// Sorted, and with hidden files.
  std::vector<std::string> names() const;

 private:
  std::string root_;
};

/// Whether `action` throws a pumice::Error with this id, whose message has each of `words`.
testing::AssertionResult fails_with(const std::function<void()>& action, std::string_view id,
                                    std::initializer_list<std::string_view> words = {});

}  // namespace pumice::test
