// The loadables of NVIDIA's tests, compiler and C-model, with the bytes that each must give.
#include <gtest/gtest.h>

#include <algorithm>
#include <sstream>

#include "base/files.h"
#include "support/shared_data.h"
#include "targets/nvdla/simulator/simulator.h"

namespace pumice::nvdla::samples {
namespace {

testing::AssertionResult gives(const Loadable& loadable, const Hardware& hardware, const std::string& stem) {
  std::vector<Bytes> inputs;
  if (file_exists(stem + ".in.bin")) inputs.push_back(read_file(stem + ".in.bin", "input"));
  const Bytes wanted = read_file(stem + ".out.bin", "output"),
              got = Simulator(loadable, hardware).run(inputs).at(0);
  if (got.text().starts_with(wanted.text())) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "byte "
                                     << std::ranges::mismatch(wanted.text(), got.text()).in1 -
                                            wanted.text().begin()
                                     << " differs";
}

TEST(NvdlaGolden, EveryCaseIsReproducedBitForBitAndSurvivesRewritingInBothLayouts) {
  SKIP_WITHOUT_SHARED("data/nvdla/cases.tsv");
  std::istringstream table{std::string(read_file(test::shared_path("data/nvdla/cases.tsv"), "table").text())};
  std::string line, name, configuration, precision, layout, engines;
  std::getline(table, line);
  int count = 0;
  for (; std::getline(table, line); ++count) {
    std::istringstream(line) >> name >> configuration >> precision >> layout >> engines;
    SCOPED_TRACE(name);
    const std::string stem = test::shared_path("data/nvdla/" + name);
    const Hardware& hardware = *find_hardware(configuration);
    Loadable loadable = read_loadable(read_file(stem + ".nvdla", "loadable").text());
    EXPECT_EQ(loadable.layout, layout == "old" ? Layout::Old : Layout::Current);
    EXPECT_TRUE(gives(loadable, hardware, stem));
    for (const Layout other : {Layout::Current, Layout::Old}) {
      // The old host runtime has no INT8.
      if (other == Layout::Old && precision == "int8" && engines.ends_with("EMU")) continue;
      loadable.layout = other;
      EXPECT_TRUE(gives(read_loadable(write_loadable(loadable)), hardware, stem));
    }
  }
  EXPECT_EQ(count, 364);
}

}  // namespace
}  // namespace pumice::nvdla::samples
