#include "support/scratch.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "base/errors.h"
#include "base/files.h"

namespace pumice::test {

ScratchFolder::ScratchFolder() : root_(testing::TempDir() + "pumice-test-XXXXXX") {
  ensure(::mkdtemp(root_.data()) != nullptr, "a scratch folder cannot be made");
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(root_, ignored);
}

std::string ScratchFolder::write(const std::string& name, std::string_view contents) const {
  write_file_atomically(path(name), contents);
  return path(name);
}

std::vector<std::string> ScratchFolder::names() const {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(root_))
    names.push_back(entry.path().filename());
  std::sort(names.begin(), names.end());
  return names;
}

testing::AssertionResult fails_with(const std::function<void()>& action, std::string_view id,
                                    std::initializer_list<std::string_view> words) {
  try {
    action();
  } catch (const Error& error) {
    const std::string_view message = error.what();
    const auto is_said = [&](std::string_view word) { return message.find(word) != std::string_view::npos; };
    if (error.id() == id && std::all_of(words.begin(), words.end(), is_said))
      return testing::AssertionSuccess();
    return testing::AssertionFailure() << "the error was " << message;
  }
  return testing::AssertionFailure() << "there was no error";
}

}  // namespace pumice::test
