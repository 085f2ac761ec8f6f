#include <gtest/gtest.h>

#include "targets/nvdla/compiler/convolution.h"
#include "targets/nvdla/compiler/moves.h"
#include "targets/nvdla/loadable/check.h"

namespace pumice::test::dla_compiler {
namespace {

std::string faults_of(const nvdla::Loadable& loadable) {
  std::string text;
  for (const nvdla::Fault& fault : nvdla::check_loadable(loadable, nvdla::nv_full()))
    text += fault.text + "\n";
  return text;
}

TEST(NvdlaLinks, AReaderWaitsEvenAfterAnOperationThatFetchesNothingHas) {
  nvdla::Assembler assembler(nvdla::nv_full(), false);
  const nvdla::Extent extent{2, 4, 4};
  const nvdla::View input = assembler.bind_input("x", extent, {}), a = assembler.scratch(extent, {}),
                    b = assembler.scratch(extent, {});
  copy(assembler, input, a);
  copy(assembler, a, b);
  // Its SDP waits to overwrite `a`, but has no operand to fetch.
  convolve(assembler, input, nvdla::summing_filter({1, 0}), {}, a);
  copy(assembler, b, assembler.bind_output("y", extent, {}));
  EXPECT_EQ(faults_of(std::move(assembler).finish().loadable), "");
}

TEST(NvdlaLinks, MoreOperationsThanATaskNumbersBecomeTwoTasks) {
  nvdla::Assembler assembler(nvdla::nv_full(), false);
  const nvdla::Extent extent{1, 1, 2};
  const nvdla::View input = assembler.bind_input("x", extent, {}),
                    output = assembler.bind_output("y", extent, {});
  for (int i = 0; i < 31999; ++i) copy(assembler, input, output);
  convolve(assembler, input, nvdla::summing_filter({0}), {}, output);
  const nvdla::Loadable loadable = std::move(assembler).finish().loadable;
  ASSERT_EQ(loadable.tasks.size(), 2);
  EXPECT_EQ(std::get<nvdla::DlaTask>(loadable.tasks[1]).operations.size(), 2);
  EXPECT_EQ(faults_of(loadable), "");
}

}  // namespace
}  // namespace pumice::test::dla_compiler
