#include "base/files.h"

#include <unistd.h>

#include "support/scratch.h"

namespace pumice::test {
namespace {

TEST(Files, AWriteReplacesTheFileAndLeavesNothingElse) {
  const ScratchFolder folder;
  folder.write("a", "a longer first text");
  EXPECT_EQ(read_file(folder.write("a", "second"), "file").text(), "second");
  EXPECT_EQ(folder.names(), std::vector<std::string>{"a"});
}

TEST(Files, AWriteThroughALinkKeepsTheLink) {
  const ScratchFolder folder;
  ASSERT_EQ(::symlink(folder.write("real", "old").c_str(), folder.path("link").c_str()), 0);
  folder.write("link", "new");
  EXPECT_EQ(read_file(folder.path("real"), "file").text(), "new");
}

TEST(Files, APartStopsAtTheEnd) {
  const ScratchFolder folder;
  const std::string path = folder.write("a", "abcdef");
  EXPECT_EQ(read_file_part(path, "file", 4, 100).text(), "ef");
  EXPECT_EQ(read_file_part(path, "file", 7, 1).size(), 0);
}

TEST(Files, ErrorsNameTheFileAndTheCause) {
  const ScratchFolder folder;
  EXPECT_TRUE(
      fails_with([&] { read_file(folder.path("gone"), "model"); }, "file-missing", {"the model", "gone"}));
  EXPECT_TRUE(fails_with([&] { read_file(folder.path(), "model"); }, "file-unreadable", {"is a folder"}));
  EXPECT_TRUE(fails_with([&] { folder.write("no/file", ""); }, "file-unwritable", {"folder does not exist"}));
  EXPECT_TRUE(fails_with([&] { check_writable(folder.path("no/file")); }, "file-unwritable"));
  EXPECT_TRUE(
      fails_with([&] { make_folders(folder.write("f", "") + "/x"); }, "folder-unwritable", {"a file"}));
}

TEST(Files, FoldersAreMadeAllTheWayDown) {
  const ScratchFolder folder;
  make_folders(folder.path("a/b/c/"));
  make_folders(folder.path("a/b"));
  EXPECT_TRUE(is_folder(folder.path("a/b/c")));
}

}  // namespace
}  // namespace pumice::test
