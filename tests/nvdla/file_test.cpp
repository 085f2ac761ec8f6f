#include <gtest/gtest.h>

#include "nvdla/hand_built.h"
#include "support/scratch.h"

namespace pumice::nvdla::samples {
namespace {

TEST(NvdlaFile, BothLayoutsHoldTheSameLoadable) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    Loadable loadable = read_loadable(write_loadable(random_sample(nv_full(), seed).loadable));
    const std::string current = write_loadable(loadable);
    EXPECT_EQ(current.substr(4, 4), "NVDA");
    loadable.layout = Layout::Old;
    const std::string old = write_loadable(loadable);
    EXPECT_NE(old, current);
    loadable = read_loadable(old);
    EXPECT_EQ(loadable.layout, Layout::Old);
    loadable.layout = Layout::Current;
    EXPECT_TRUE(write_loadable(loadable) == current) << seed;
  }
}

TEST(NvdlaFile, NamesTheBlobThatTheRuntimeMustReloadForEachRun) {
  EXPECT_NE(write_loadable(random_sample(nv_small(), 0).loadable).find("task-0-dep_graph"),
            std::string::npos);
}

TEST(NvdlaFile, ANumberIsNeverCutToFit) {
  Builder b(nv_small());
  Sdp sdp = b.sdp(b.input(8, 2, 2));
  sdp.out_cvt.truncate = 256;
  b.add(sdp);
  EXPECT_TRUE(test::fails_with([&] { write_loadable(b.finish()); }, "loadable-limit",
                               {"operation 0", "truncate is 256"}));
}

TEST(NvdlaFile, ATaskHasRoomForOnlySoManyAddresses) {
  Builder b(nv_small());
  const Cube input = b.input(8, 1, 1);
  for (int i = 0; i < 6144; ++i) b.add(b.sdp(input));
  EXPECT_TRUE(test::fails_with([&] { write_loadable(b.finish()); }, "loadable-limit", {"addresses", "6144"}));
}

TEST(NvdlaFile, OtherFilesAndCutOnesAreRefusedByName) {
  const std::string whole = write_loadable(random_sample(nv_small(), 1).loadable);
  for (const std::string& file :
       {std::string(), std::string("not a loadable at all"), std::string(4096, '\0'),
        whole.substr(0, whole.size() / 2), whole.substr(0, whole.size() - 16)})
    EXPECT_TRUE(
        test::fails_with([&] { read_loadable(file, "net.nvdla"); }, "loadable-damaged", {"\"net.nvdla\""}));
}

TEST(NvdlaFile, ADamagedRecordIsNamed) {
  Builder b(nv_small());
  Sdp sdp = b.sdp(b.input(8, 2, 2));
  sdp.dst_precision = static_cast<Precision>(7);
  b.add(sdp);
  EXPECT_TRUE(test::fails_with([&] { read_loadable(write_loadable(b.finish())); }, "loadable-damaged",
                               {"task 0, operation 0: dst_precision is 7"}));
}

TEST(NvdlaFile, MutantsAreRunOrRefusedAndNothingElse) {
  std::mt19937 random(7);
  int ran = 0, refused = 0;
  for (unsigned seed = 0; seed < 60; ++seed) {
    const std::string whole = write_loadable(random_sample(all_hardware()[seed % 3], seed).loadable);
    for (int i = 0; i < 150; ++i) {
      std::string file = whole;
      for (auto changes = 1 + random() % 3; changes > 0; --changes) {
        // The lists and the descriptors come first, and are mostly reserved zeros.
        const std::size_t start = random() % std::min<std::size_t>(file.size(), 4096);
        const std::size_t at = std::min(file.find_first_not_of('\0', start) + random() % 3, file.size() - 1);
        const int choice = random() % 4;
        file[at] = static_cast<char>(choice == 0 ? 0 : choice == 1 ? 255 : file[at] ^ 1 << random() % 8);
      }
      ++(run_if_valid(file) > 0 ? ran : refused);
    }
  }
  EXPECT_GT(ran, 1000);
  EXPECT_GT(refused, 1000);
}

}  // namespace
}  // namespace pumice::nvdla::samples
