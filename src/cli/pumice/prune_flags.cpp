// The flags of `pumice prune`.
#include "cli/prune_command.h"
#include "cli/pumice/commands.h"
#include "cli/pumice/rewrite_grammar.h"

namespace pumice::cli {

void add_prune(CLI::App& app) {
  const auto prune = std::make_shared<PruneCommand>();
  CLI::App& command =
      add_command(app, "prune", "Prune a model to 2:4, or remove channels", [prune] { prune->run(); });
  FlagGroup what(command, "What to remove (one of these)");
  what.value("--pattern", "2:4", prune->pattern, "Two of each four weights along the input channels");
  what.value("--channels", "RATIO|dead", prune->channels,
             "That share of each layer's channels, or those that have no effect");
  what.value("--speedup", "X", prune->speedup, "Enough channels to be that many times as fast on the target");
  FlagGroup how(command, "Pruning");
  how.repeated("--data", "[NAME=]PATH", prune->flags.build.data,
               "Samples to choose and refit by: a folder of images or tensors, or one .npy");
  how.repeated("--skip", "PATTERN", prune->skip, "Leave the layers that match as they are; * is any text");
  how.flag("--only-if-faster", prune->only_if_faster,
           "2:4: leave dense the layers that would not gain on the target");
  how.flag("--no-permute", prune->no_permute, "2:4: keep the channels in their order");
  how.flag("--tied", prune->tied, "Channels: also remove those that a residual add ties together");
  how.number("--align", "N", prune->align, 1, 4096,
             "Channels: leave multiples of N (default: what the target likes)");
  add_rewrite_flags(command, prune->flags);
}

}  // namespace pumice::cli
