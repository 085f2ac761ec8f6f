#include <gtest/gtest.h>

#include <algorithm>

#include "api/compile.h"
#include "base/files.h"
#include "reference/interpreter.h"
#include "runtime/engine_state.h"
#include "support/graph_builder.h"
#include "support/scratch.h"
#include "support/tensors.h"
#include "targets/cuda/jit/disk_cache.h"

namespace pumice::test {
namespace {

TEST(KernelCache, ADamagedEntryIsNotFound) {
  const ScratchFolder folder;
  const cuda::DiskCache cache({.cache_dir = folder.path()});
  cache.store("kernels", "key", "contents");
  EXPECT_EQ(cache.find("kernels", "key").value_or(Bytes()).text(), "contents");
  EXPECT_FALSE(cache.find("kernels", "another key"));

  const std::string name = "kernels/" + fingerprint("key");
  const std::string entry(read_file(folder.path(name), "entry").text());
  for (const std::string& damaged : {entry.substr(0, entry.size() - 1), entry.substr(0, 5), entry + "x"}) {
    folder.write(name, damaged);
    EXPECT_FALSE(cache.find("kernels", "key"));
  }
}

TEST(KernelCache, AFolderThatCannotBeWrittenIsNoticedOnce) {
  const ScratchFolder folder;
  int notices = 0;
  BuildOptions options{.cache_dir = folder.write("a file", "")};
  options.notice = [&](std::string_view) { ++notices; };
  const cuda::DiskCache cache(options);
  cache.store("kernels", "one", "1");
  cache.store("kernels", "two", "2");
  EXPECT_EQ(notices, 1);
}

TEST(GpuTuning, AWarmBuildRepeatsTheChoiceWithoutTiming) {
  if (!cuda::status().at(0).available) GTEST_SKIP() << "there is no GPU";
  GraphBuilder g;
  const Graph graph = g.finish({g.conv(g.relu(g.conv(g.input({3, 40, 17, 19}), {72})), {24})});
  const ScratchFolder folder;
  bool timed = false;
  BuildOptions options{.device = Device::Cuda, .precision = Precision::Fp16, .cache_dir = folder.path()};
  options.progress = [&](std::string_view stage, std::int64_t, std::int64_t) {
    timed |= stage == "timing kernels";
  };

  const Engine cold = make_engine(compile(graph, options));
  EXPECT_TRUE(timed);
  EXPECT_TRUE(cold.layers().back().time_measured);
  timed = false;
  const Engine warm = make_engine(compile(graph, options));
  EXPECT_FALSE(timed);
  EXPECT_TRUE(std::equal(cold.layers().begin(), cold.layers().end(), warm.layers().begin(),
                         warm.layers().end(),
                         [](const Layer& a, const Layer& b) { return a.kernel == b.kernel; }));
  const std::vector<Tensor> inputs = random_inputs(graph);
  EXPECT_TRUE(all_close(warm.create_context().run(inputs), reference::run(graph, inputs), {2e-3, 8e-3}));
}

}  // namespace
}  // namespace pumice::test
