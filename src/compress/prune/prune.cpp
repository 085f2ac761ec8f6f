#include "pumice/prune.h"

#include <cmath>

#include "base/errors.h"
#include "compress/prune/methods.h"

namespace pumice {
namespace {

void check_prune_options(const PruneOptions& options) {
  const int modes = options.two_of_four + options.channels.has_value() + options.dead_channels +
                    options.speedup.has_value();
  if (modes != 1)
    bad_input("usage", modes == 0 ? "nothing says what to prune" : "one run prunes in one way",
              "give one of --pattern 2:4, --channels RATIO, --channels dead and --speedup X; to have both "
              "channels and "
              "2:4, prune the channels first");
  if (options.channels && !(*options.channels > 0 && *options.channels < 1))
    bad_input("usage", fmt::format("the share of channels to remove is {}", *options.channels),
              "give one above 0 and below 1, such as 0.5 for half");
  if (options.speedup && !(*options.speedup > 1 && std::isfinite(*options.speedup)))
    bad_input("usage", fmt::format("the speed-up is {}", *options.speedup), "give one above 1, such as 1.5");
  if (options.align < 0)
    bad_input("usage", fmt::format("the alignment is {}", options.align), "give 1 or more");
  if (options.two_of_four && (options.tied || options.align != 0))
    bad_input("usage",
              fmt::format("{} is for removing channels, not for 2:4", options.tied ? "--tied" : "--align"),
              "leave it out");
  if (!options.two_of_four && (options.only_if_faster || !options.permute))
    bad_input("usage",
              fmt::format("{} is for --pattern 2:4", options.permute ? "--only-if-faster" : "--no-permute"),
              "leave it out");
}

}  // namespace

RewriteReport prune(const std::string& model_path, const std::string& output_path,
                    const RewriteOptions& common, const PruneOptions& options) {
  check_prune_options(options);
  Rewrite rewrite(model_path, output_path, common, DataUse::Fit);
  rewrite.model.remove_dead_code();
  // A refit counts the samples that it uses.
  rewrite.report.fit_samples = 0;
  if (options.two_of_four) {
    pruning::prune_to_two_of_four(rewrite, options);
  } else {
    pruning::prune_channels(
        {rewrite.model, rewrite.build(), rewrite.fit_samples(), rewrite.device(), rewrite.report}, options);
  }
  return rewrite.finish();
}

}  // namespace pumice
