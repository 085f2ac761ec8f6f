#include "engine/container.h"

#include <cmath>
#include <limits>

#include "base/files.h"
#include "support/scratch.h"

namespace pumice::test {
namespace {

Record record_of_every_kind() {
  const Bytes blob = Bytes::copy_of("weights", 7);
  Record list = Record::list(), root = Record::table();
  for (const Record& item : {Record(), Record::list(), Record::blob(Bytes()), Record::blob(blob)})
    list.append(item);
  root.add("list", list);
  root.add("integer", Record::integer(std::numeric_limits<std::int64_t>::min()));
  root.add("real", Record::real(-0.0));
  root.add("text", Record::text(std::string("a\0\xff", 3)));
  root.add("blob", Record::blob(blob));
  return root;
}

class Container : public testing::Test {
 protected:
  Bytes written(const Record& record, std::uint32_t version = kFormatVersion) const {
    write_container(folder_.path("file"), record, version);
    return read_file(folder_.path("file"), "engine");
  }

 private:
  ScratchFolder folder_;
};

TEST_F(Container, EveryKindOfRecordComesBack) {
  const Record read = parse_container(written(record_of_every_kind()), "file");
  EXPECT_EQ(read.find("integer")->as_integer(), std::numeric_limits<std::int64_t>::min());
  EXPECT_TRUE(std::signbit(read.find("real")->as_real()));
  EXPECT_EQ(read.find("text")->as_text(), std::string("a\0\xff", 3));
  EXPECT_EQ(read.find("blob")->as_blob().text(), "weights");
  EXPECT_EQ(read.find("list")->items().size(), 4);
  EXPECT_EQ(fingerprint(read), fingerprint(record_of_every_kind()));
}

TEST_F(Container, BlobsAreAlignedSharedAndNotCopied) {
  const Bytes file = written(record_of_every_kind());
  const Record read = parse_container(file, "file");
  const std::byte* blob = read.find("blob")->as_blob().data();
  EXPECT_EQ(blob, file.data() + file.size() - 64);
  EXPECT_EQ(blob, read.find("list")->items()[3].as_blob().data());
}

TEST_F(Container, AChangeToAnyByteIsCaught) {
  const Bytes file = written(record_of_every_kind());
  for (std::size_t i = 0; i < file.size(); ++i) {
    file.data()[i] ^= std::byte{4};
    ASSERT_TRUE(fails_with([&] { parse_container(file, "file"); }, "engine-damaged")) << "byte " << i;
    file.data()[i] ^= std::byte{4};
  }
}

TEST_F(Container, ACutAnywhereIsNamed) {
  const Bytes file = written(record_of_every_kind());
  for (std::size_t size = 1; size < file.size(); ++size)
    ASSERT_TRUE(
        fails_with([&] { parse_container(file.slice(0, size), "file"); }, "engine-damaged", {"cut short"}));
}

TEST_F(Container, ALaterFormatAndAForeignFileAreNamed) {
  const Bytes later = written(Record(), kFormatVersion + 1);
  EXPECT_TRUE(fails_with([&] { parse_container(later, "file"); }, "engine-version", {"later Pumice"}));
  EXPECT_TRUE(fails_with([] { parse_container(Bytes(100), "file"); }, "not-an-engine"));
  EXPECT_TRUE(fails_with([] { parse_container(Bytes(), "file"); }, "not-an-engine", {"empty"}));
}

TEST_F(Container, WhatCanBeWrittenCanBeReadAtTheDepthLimit) {
  Record nested;
  const auto wrap = [&] {
    Record outer = Record::list();
    outer.append(std::move(nested));
    nested = std::move(outer);
  };
  for (int depth = 1; depth < kMaxRecordDepth; ++depth) wrap();
  EXPECT_EQ(fingerprint(parse_container(written(nested), "file")), fingerprint(nested));
  wrap();
  EXPECT_TRUE(fails_with([&] { written(nested); }, "internal", {"nest too deeply"}));
}

}  // namespace
}  // namespace pumice::test
