#include "api/building.h"

#include "api/compile.h"
#include "api/refitting.h"
#include "api/widening.h"
#include "base/errors.h"
#include "base/record_fields.h"
#include "base/text.h"
#include "engine/container.h"
#include "onnx/model.h"
#include "pumice/build.h"
#include "runtime/engine_state.h"
#include "targets/dla/profiles/profile.h"

namespace pumice {
namespace {

Engine rebuild_with_notice(const EngineFile& engine, const std::string& cause, const BuildOptions& options,
                           const RunOptions& run) {
  if (!engine.has_model()) throw incompatible_engine(engine, cause);
  if (options.notice) {
    options.notice(
        fmt::format("{}, so it is being rebuilt; to do that only once, run `pumice build {} -o NEW_ENGINE`",
                    cause, in_quotes(engine.path)));
  }
  return build_engine(model_of(engine), options, run);
}

Plan compile_profile(const onnx::ModelFile& model, const BuildOptions& all, std::size_t index) {
  const BuildOptions options = options_of_profile(all, index);
  if (index == 0 && leaves_shapes_open(options)) return compile_first_plan(model, options);
  try {
    return compile(onnx::import_model(model, options), options);
  } catch (const Error& error) {
    if (index == 0) throw;
    throw Error(error.kind(), error.id(), fmt::format("in profile {}, {}", index, error.cause()),
                error.fix());
  }
}

Engine on_its_device(Engine engine) {
  engine.state().programs();
  return engine;
}

}  // namespace

Engine build_engine(const onnx::ModelFile& model, const BuildOptions& asked, const RunOptions& run) {
  BuildOptions options = asked;
  if (options.gpu == 0) options.gpu = run.gpu;
  dla::settle_options(options);
  EngineFile engine{.plan = compile_profile(model, options, 0),
                    .model = options.strip ? Record() : to_record(model),
                    .options = stored_options(options),
                    .metadata = onnx::parse_model(model.proto, model.path).metadata};
  for (std::size_t i = 1; i <= options.extra_profiles.size(); ++i)
    engine.extra_plans.push_back(compile_profile(model, options, i));
  // "auto" is settled now, so that a rebuild never moves the engine to another device unasked.
  if (options.device != Device::Dla) engine.options.device = engine.plan->segments.front().device;
  engine.options.plan_only = options.plan_only;
  return make_widening_engine(std::move(engine), options, run);
}

onnx::ModelFile model_of(const EngineFile& engine) {
  if (!engine.has_model()) {
    bad_input("engine-stripped",
              fmt::format("the engine {} was stripped of its model, so it cannot be rebuilt",
                          in_quotes(engine.path)),
              "start from the ONNX model instead");
  }
  return from_record<onnx::ModelFile>(engine.model);
}

onnx::ModelFile model_in_memory(const Bytes& proto) {
  const auto external = onnx::parse_model(proto, kFileInMemory).external_files;
  if (!external.empty()) {
    const auto& [location, tensor] = *external.begin();
    bad_input("external-data-missing",
              fmt::format("tensor {} has its data in {}, and a model in memory has no folder to find that in",
                          in_quotes(tensor), in_quotes(location)),
              "give the model's path");
  }
  return {kFileInMemory, proto};
}

BuildOptions options_for_rebuild(const EngineFile& engine, const BuildOptions& local) {
  BuildOptions options = engine.options;
  options.tune = local.tune;
  options.candidates = local.candidates;
  options.cache_dir = local.cache_dir;
  options.nvrtc = local.nvrtc;
  options.progress = local.progress;
  options.notice = local.notice;
  return options;
}

Engine current_engine(const EngineFile& engine, const BuildOptions& local, const RunOptions& run) {
  if (engine.plan) return make_widening_engine(engine, local, run);
  return rebuild_with_notice(engine, other_plan_version(engine), options_for_rebuild(engine, local), run);
}

Engine ready_engine(const EngineFile& engine, const BuildOptions& local, const RunOptions& run) {
  Engine loaded = current_engine(engine, local, run);
  try {
    loaded.state().programs();
  } catch (const Error& error) {
    if (error.id() != "engine-incompatible") throw;
    BuildOptions options = options_for_rebuild(engine, local);
    if (options.device != Device::Dla) options.target.clear();
    loaded = rebuild_with_notice(engine, error.cause(), options, run);
    loaded.state().programs();
  }
  return loaded;
}

Engine build_engine(const std::string& path, const BuildOptions& options, const RunOptions& run) {
  const SourceScope scope;
  return build_engine(is_engine_file(path) ? model_of(read_engine_file(path)) : onnx::read_model(path),
                      options, run);
}

Engine open_engine(const std::string& path, const BuildOptions& options, const RunOptions& run) {
  const SourceScope scope;
  if (is_engine_file(path)) return ready_engine(read_engine_file(path), options, run);
  return on_its_device(build_engine(path, options, run));
}

Engine build_engine(const Bytes& file, const BuildOptions& options, const RunOptions& run) {
  return build_engine(starts_like_engine(file.text()) ? model_of(parse_engine_file(file, kFileInMemory))
                                                      : model_in_memory(file),
                      options, run);
}

Engine open_engine(const Bytes& file, const BuildOptions& options, const RunOptions& run) {
  if (starts_like_engine(file.text()))
    return ready_engine(parse_engine_file(file, kFileInMemory), options, run);
  return on_its_device(build_engine(file, options, run));
}

}  // namespace pumice
