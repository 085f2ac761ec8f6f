// What the copies of an Engine share.
#pragma once

#include <atomic>
#include <mutex>

#include "base/source_files.h"
#include "engine/engine_file.h"
#include "pumice/engine.h"
#include "runtime/program.h"
#include "runtime/variants.h"

namespace pumice {

/// Builds an engine again, so that FP16 holds nothing that it does not suit on these inputs. `cause` says
/// what went wrong with them.
using Widen = std::function<Engine(const EngineState& narrow, const std::vector<Tensor>& inputs,
                                   const std::string& cause)>;

class EngineState {
 public:
  EngineState(EngineFile contents, const RunOptions& options, Widen widen = {}, Refit refit = {});
  /// Only one of the profiles of `whole`.
  EngineState(const EngineState& whole, std::size_t profile);

  const Plan& plan() const { return *file.plan; }
  const RunOptions& run_options() const { return options_; }
  /// One for each segment, loaded on to its device by the first call.
  const std::vector<std::unique_ptr<Program>>& programs() const;
  /// Counts a run, and sets the symbols that its random numbers are drawn from.
  Ints with_next_draw(Ints symbol_values) const;
  /// Gives `stand_in`, which has not run yet, this engine's count of runs, so that it repeats no draw.
  Engine sharing_draws(Engine stand_in) const;

  /// The first profile that takes inputs of these shapes. If there are several, it is an error that none
  /// does.
  std::size_t profile_for(std::span<const Ints> shapes) const;

  bool can_widen() const { return widen_ != nullptr; }
  /// The engine that takes over from this one. The first call builds it, and all contexts share it.
  Engine wider(const std::vector<Tensor>& given, const std::string& cause) const;
  /// The same, for a size from data. Nothing if the engine cannot grow.
  std::optional<Engine> roomier(const OutOfRoom& lack) const;

  /// For an open engine: the variant for shapes that none of its profiles takes. It may have to be built.
  std::optional<Variants::Numbered> variant_for(std::span<const Ints> shapes) const;
  const Variants& variants() const { return loaded_->variants; }

  EngineFile file;
  Refit refit;
  /// The files that it was made from.
  std::shared_ptr<SourceFiles> sources = SourceScope::current();
  std::vector<TensorInfo> inputs, outputs;
  std::vector<Layer> layers;
  std::vector<Decision> decisions;
  /// An engine for each profile, if there are several. This one runs the first itself.
  std::vector<Engine> profiles;

 private:
  /// What is made on demand. An engine shares it with its first profile.
  struct Loaded {
    std::shared_ptr<std::atomic<std::int64_t>> runs = std::make_shared<std::atomic<std::int64_t>>(0);
    std::mutex loading, widening;
    std::vector<std::unique_ptr<Program>> programs;
    std::optional<Engine> wider;
    Variants variants;
  };

  std::unique_ptr<Program> load_segment(const Segment& segment) const;

  RunOptions options_;
  Widen widen_;
  std::shared_ptr<Loaded> loaded_ = std::make_shared<Loaded>();
};

Engine make_engine(EngineFile file, const RunOptions& options = {});
/// With no model, as if stripped.
Engine make_engine(Plan plan, const RunOptions& options = {});
/// The same plan, loaded so that its activations can be read.
Engine keeping_activations(const EngineState& engine);

}  // namespace pumice
