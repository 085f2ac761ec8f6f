#include "base/text.h"

#include <gtest/gtest.h>

namespace pumice {
namespace {

TEST(Text, PrintableKeepsWordsOfAnyScript) { EXPECT_EQ(printable("conv/卷积 é 😀"), "conv/卷积 é 😀"); }

TEST(Text, PrintableEscapesWhatWouldDriveATerminal) {
  EXPECT_EQ(printable("a\x1b[2J\n"), "a\\x1b[2J\\x0a");
  EXPECT_EQ(printable("\xc2\x9b"), "\\xc2\\x9b");
}

TEST(Text, PrintableEscapesInvalidUtf8) {
  EXPECT_EQ(printable("\xff\xe5\x8d"), "\\xff\\xe5\\x8d");
  EXPECT_EQ(printable("\xe0\x80\xaf"), "\\xe0\\x80\\xaf");
}

TEST(Text, BytesTakeTheUnitThatSuits) {
  EXPECT_EQ(bytes_text(512), "512 B");
  EXPECT_EQ(bytes_text(3.14e6), "3.1 MB");
  EXPECT_EQ(bytes_text(999'990), "1.0 MB");
}

}  // namespace
}  // namespace pumice
