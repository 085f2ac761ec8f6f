#include "targets/cuda/runtime/execution.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <utility>

#include "base/errors.h"
#include "base/text.h"
#include "ir/draw_symbols.h"
#include "ir/run_checks.h"
#include "runtime/memory_plan.h"
#include "targets/cuda/runtime/caller_buffers.h"
#include "targets/cuda/runtime/host_buffers.h"
#include "targets/cuda/runtime/run_graphs.h"
#include "targets/cuda/runtime/run_order.h"
#include "targets/cuda/runtime/steps.h"

namespace pumice::cuda {

class CodeExecution : public StreamExecution {
 public:
  /// The GPU's context must be current. `arena` is the caller's memory for the activations, or null.
  CodeExecution(const LoadedCode& loaded, void* arena)
      : loaded_(loaded),
        code_(loaded.code_),
        stream_(loaded.gpu_),
        borrowed_bytes_(arena != nullptr ? loaded.planned_bytes_ : 0),
        memory_(loaded.gpu_, code_.buffer_bytes - borrowed_bytes_ + kReadSlackBytes, "the activations"),
        state_(loaded.gpu_, kStateBytes, "the activations"),
        order_(loaded.gpu_),
        host_(loaded.gpu_, code_, addresses_, stream_,
              code_.guarded || !loaded.activations_.empty() || loaded.updates_in_place_),
        graphs_(loaded.gpu_, code_, loaded.kernels_) {
    for (const Buffer& buffer : code_.buffers)
      addresses_.buffers.push_back(buffer.offset < borrowed_bytes_
                                       ? reinterpret_cast<DevicePointer>(arena) + buffer.offset
                                       : memory_.address() + buffer.offset - borrowed_bytes_);
    addresses_.constants = loaded.constants_.addresses;
    addresses_.state = state_.address();
    if (loaded.has_checks_) failed_layer_ = pinned_words(loaded.gpu_, 1);
    if (loaded.watches_overflow_) overflow_signs_ = pinned_words(loaded.gpu_, kOverflowSigns);
    if (!code_.counts.empty()) counts_ = pinned_words(loaded.gpu_, 2 * static_cast<int>(code_.counts.size()));
    // A GPU reaches pinned memory at the host's own address.
    addresses_.overflow_signs = reinterpret_cast<DevicePointer>(overflow_signs_.get());
    stream_.fill(state_.address(), 0, kStateBytes);
    stream_.wait();
  }

  // Runs that were enqueued may still be using its memory.
  ~CodeExecution() override {
    try {
      const Gpu::Scope scope(loaded_.gpu_);
      order_.before_run(stream_);
      stream_.wait();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the GPU has failed or gone, so nothing runs.
    }
  }

  void set_inputs(std::span<const Tensor> inputs, const Ints& symbol_values) override {
    if (has_enqueued_) wait();
    const Gpu::Scope scope(loaded_.gpu_);
    start_run(symbol_values, stream_);
    host_.set_inputs(inputs);
  }

  void run() override {
    const Gpu::Scope scope(loaded_.gpu_);
    const Replay replay = passes_infinities_  ? Replay::Never
                          : host_.is_shared() ? Replay::OnceSeen
                                              : Replay::Always;
    add_run(stream_, host_.prepare_run(given_symbols_), replay);
  }

  void pass_infinities(bool passes) override { passes_infinities_ = passes; }

  // All that the host needs is sent ahead, so that it waits only once.
  std::vector<Tensor> outputs() override {
    const Gpu::Scope scope(loaded_.gpu_);
    send_failed_layer(stream_);
    std::vector<Tensor> tensors = fetch_outputs();
    const bool has_failed = failed_layer_ && std::exchange(*failed_layer_, 0) != 0;
    // The host has tested these inputs itself.
    take_tiny_input();
    if (take_sign(OverflowSign::SpreadNan) != 0) {
      run_again_exactly();
      require_checks_passed();
      return fetch_outputs();
    }
    if (has_failed || code_.guarded) require_checks_passed();
    return tensors;
  }

  std::optional<Overflow> take_overflow() override {
    const int rounded = take_sign(OverflowSign::Rounded), not_finite = take_sign(OverflowSign::NotFinite);
    if (rounded == 0 && not_finite == 0) return std::nullopt;
    return Overflow{loaded_.layer_names_.at((rounded != 0 ? rounded : not_finite) - 1), rounded != 0};
  }

  std::optional<std::size_t> take_tiny_input() override {
    const int number = take_sign(OverflowSign::TinyInput);
    return number > 0 ? std::optional<std::size_t>(number - 1) : std::nullopt;
  }

  std::vector<Activation> activations() override {
    const Gpu::Scope scope(loaded_.gpu_);
    fetch_counts();
    return download_activations(loaded_.activations_, code_, addresses_, symbols_, stream_);
  }

  void enqueue(std::span<void* const> inputs, std::span<void* const> outputs, const Ints& symbol_values,
               void* handle) override {
    const Gpu::Scope scope(loaded_.gpu_);
    const Stream stream(loaded_.gpu_, handle);
    const std::optional<std::uint64_t> capture = stream.capture_id();
    if (capture && !loaded_.only_launches_)
      unsupported("stream-capture",
                  "the engine has an If, a Loop or a size from data for which the host must wait, "
                  "so its run cannot be captured into a CUDA graph",
                  "call enqueue() outside the capture");
    const bool has_spread =
        overflow_signs_ && overflow_signs_.get()[static_cast<int>(OverflowSign::SpreadNan)] != 0;
    if (!capture && (has_spread || (failed_layer_ && *failed_layer_ != 0))) wait();
    const CallerBuffers buffers(loaded_.gpu_, code_, addresses_, inputs, outputs, symbol_values,
                                keeps_inputs_);

    has_enqueued_ = true;
    enqueued_inputs_.clear();
    for (const Binding& input : code_.inputs)
      enqueued_inputs_.push_back(keeps_inputs_ && !code_.updates_in_place(input)
                                     ? addresses_.buffers[input.buffer]
                                     : reinterpret_cast<DevicePointer>(inputs[enqueued_inputs_.size()]));
    order_.before_run(stream, capture);
    try {
      start_run(symbol_values, stream);
      buffers.copy_in(stream);
      add_run(stream, buffers.addresses(), capture ? Replay::Never : Replay::OnceSeen);
      buffers.copy_out(stream);
    } catch (const Error&) {
      if (!capture) order_.after_run(stream);
      throw;
    }
    send_failed_layer(stream);
    order_.after_run(stream, capture);
  }

  void wait() override {
    const Gpu::Scope scope(loaded_.gpu_);
    order_.before_run(stream_);
    stream_.wait();
    if (failed_layer_) *failed_layer_ = 0;
    if (!has_enqueued_) return;
    if (const int layer = take_sign(OverflowSign::SpreadNan)) stay_exact_and_fail(layer - 1);
    require_checks_passed();
  }

  bool is_captured(void* handle) const override {
    const Gpu::Scope scope(loaded_.gpu_);
    return Stream(loaded_.gpu_, handle).capture_id().has_value();
  }

  void keep_enqueued_inputs(bool keeps) override { keeps_inputs_ = keeps; }

  std::optional<std::vector<Tensor>> enqueued_inputs() const override {
    if (enqueued_inputs_.size() != code_.inputs.size()) return std::nullopt;
    const Gpu::Scope scope(loaded_.gpu_);
    std::vector<Tensor> tensors;
    for (const Binding& input : code_.inputs) {
      const DevicePointer address = enqueued_inputs_[tensors.size()];
      const Bytes& bytes =
          tensors.emplace_back(input.type.element, evaluate(input.type.shape, given_symbols_)).bytes();
      if (!is_gpu_memory(loaded_.gpu_, address, bytes.size())) return std::nullopt;
      stream_.download(bytes.data(), address, bytes.size());
    }
    return tensors;
  }

  std::vector<double> time_runs(int count) override {
    const Gpu::Scope scope(loaded_.gpu_);
    host_.stop_sharing();
    std::vector<double> times = stream_.time(count, [&] { add_run(stream_, addresses_); });
    forget_signs();
    return times;
  }

  double run_and_wait() override {
    const Gpu::Scope scope(loaded_.gpu_);
    // The first call is not timed, and only marks the start.
    bool has_started = false;
    return stream_
        .time(1,
              [&] {
                if (std::exchange(has_started, true)) run();
              })
        .front();
  }

  // Events between kernels would cost more than a small layer does, so each is repeated where it stands.
  std::vector<double> time_layers(int count) override {
    constexpr int kRepeats = 10;
    const Gpu::Scope scope(loaded_.gpu_);
    host_.stop_sharing();
    std::vector<double> times(loaded_.layer_names_.size());
    std::map<const Launch*, double> measured;
    perform(stream_, addresses_, [&](const Launch& launch) {
      const auto add = [&] { add_launch(launch, stream_, addresses_); };
      add();
      if (!measured.contains(&launch))
        keeping_results(launch, [&] {
          measured[&launch] = stream_.time_repeated(kRepeats, std::max(3, count / kRepeats), add);
        });
      times.at(launch.layer) += measured.at(&launch) / 1000;
    });
    stream_.fill(state_.address(), 0, kStateBytes);
    stream_.wait();
    forget_signs();
    return times;
  }

 private:
  /// A kernel that writes over its residual changes its result each time, and later layers would get that.
  void keeping_results(const Launch& launch, const std::function<void()>& repeat) const {
    std::map<DevicePointer, int> seen;
    for (const Argument& argument : launch.arguments) {
      if (!argument.place || argument.place->space != Place::Space::Buffer) continue;
      const int buffer = argument.place->index;
      const DevicePointer address = addresses_.buffers[buffer];
      const int other = seen.try_emplace(address, buffer).first->second;
      const std::int64_t bytes = std::min(code_.buffers[buffer].bytes, code_.buffers[other].bytes);
      if (other == buffer || bytes == 0) continue;
      const Bytes saved(bytes);
      stream_.download(saved.data(), address, saved.size());
      repeat();
      stream_.upload(address, saved.data(), saved.size());
      return stream_.wait();
    }
    repeat();
  }

  /// Brings the last run's sizes from data into `symbols_`.
  void fetch_counts() {
    if (code_.counts.empty()) return;
    auto* values = reinterpret_cast<std::int64_t*>(counts_.get());
    for (std::size_t i = 0; i < code_.counts.size(); ++i)
      stream_.start_download(values + i, addresses_.buffers[code_.counts[i].buffer], sizeof *values);
    stream_.wait();
    for (std::size_t i = 0; i < code_.counts.size(); ++i) symbols_[code_.counts[i].symbol] = values[i];
  }

  std::vector<Tensor> fetch_outputs() {
    const auto has_size_from_data = [&](const Dim& size) { return depends_on_data(size, code_.symbols); };
    if (std::ranges::any_of(code_.outputs, [&](const Binding& output) {
          return std::ranges::any_of(output.type.shape, has_size_from_data);
        }))
      fetch_counts();
    return host_.outputs(symbols_);
  }

  void send_failed_layer(const Stream& stream) const {
    if (failed_layer_) stream.start_download(failed_layer_.get(), state_.address(), sizeof(int));
  }

  /// Gives the number from 1 of a layer that met the sign since the last call, or 0.
  int take_sign(OverflowSign sign) {
    return overflow_signs_ ? std::atomic_ref(overflow_signs_.get()[static_cast<int>(sign)]).exchange(0) : 0;
  }
  void forget_signs() {
    if (overflow_signs_) std::fill_n(overflow_signs_.get(), kOverflowSigns, 0);
  }

  // Whatever else the first run reported may have come from a NaN that it should not have had.
  void run_again_exactly() {
    forget_signs();
    stream_.fill(state_.address(), 0, sizeof(int));
    perform(stream_, host_.addresses(), [&](const Launch& launch) {
      add_launch(launch.exact.empty() ? launch : launch.exact.front(), stream_, host_.addresses());
    });
    stream_.wait();
    take_tiny_input();
  }

  // The caller's buffers may be gone by now, so the run cannot be repeated.
  [[noreturn]] void stay_exact_and_fail(int layer) {
    forget_signs();
    stream_.fill(state_.address(), 0, sizeof(int));
    stream_.wait();
    graphs_.stay_exact();
    throw Error(
        ErrorKind::RunFailed, "nan-spread",
        fmt::format(
            "a NaN or an infinity reached the layer {}, whose fast kernel may have spread it to results "
            "that do not depend on it",
            in_quotes(loaded_.layer_names_.at(layer))),
        "enqueue the run again, or capture it again: this context now uses an exact kernel there");
  }

  static std::shared_ptr<int> pinned_words(const Gpu& gpu, int count) {
    void* words = nullptr;
    gpu.driver().check(gpu.driver().allocate_pinned(&words, count * sizeof(int)), "allocating host memory");
    std::fill_n(static_cast<int*>(words), count, 0);
    return {gpu.own(words, gpu.driver().free_pinned), static_cast<int*>(words)};
  }

  void start_run(const Ints& symbol_values, const Stream& stream) {
    given_symbols_ = symbol_values;
    given_symbols_.resize(code_.symbols.size());
    if (code_.guarded) stream.fill(memory_.address(), kGuardByte, code_.buffer_bytes);
  }

  void add_launch(const Launch& launch, const Stream& stream, const Addresses& addresses) const {
    const Launch& chosen = graphs_.chosen(launch);
    std::optional<Addresses> passing;
    if (passes_infinities_) passing.emplace(addresses).passes_infinities = true;
    loaded_.kernels_[chosen.kernel].launch(chosen, passing ? *passing : addresses, symbols_, stream);
  }

  void perform(const Stream& stream, const Addresses& addresses, const Launcher& launch) {
    symbols_ = given_symbols_;
    perform_steps(code_, stream, addresses, symbols_, launch);
  }

  void add_run(const Stream& stream, const Addresses& addresses, Replay replay = Replay::Always) {
    symbols_ = given_symbols_;
    if (loaded_.can_be_replayed_ && graphs_.replay(stream, addresses, symbols_, replay)) return;
    perform(stream, addresses, [&](const Launch& launch) { add_launch(launch, stream, addresses); });
  }

  void require_checks_passed() const {
    if (code_.guarded) require_guards_intact();
    if (!loaded_.has_checks_) return;
    int layer = 0;
    stream_.download(&layer, state_.address(), sizeof layer);
    if (layer == 0) return;
    stream_.fill(state_.address(), 0, sizeof layer);
    stream_.wait();
    run_check_failed(static_cast<RunCheck>(layer / kLayersPerCheck),
                     loaded_.layer_names_.at(layer % kLayersPerCheck - 1));
  }

  void require_guards_intact() const {
    std::vector<std::uint8_t> memory(code_.buffer_bytes);
    stream_.download(memory.data(), memory_.address(), memory.size());
    for (const Buffer& buffer : code_.buffers)
      std::fill_n(memory.begin() + buffer.offset, buffer.bytes, kGuardByte);
    const auto stray =
        std::find_if(memory.begin(), memory.end(), [](std::uint8_t byte) { return byte != kGuardByte; });
    if (stray == memory.end()) return;
    const std::int64_t at = stray - memory.begin();
    auto distance = [&](const Buffer& b) { return std::max(b.offset - at, at - b.offset - b.bytes); };
    const Buffer& nearest =
        *std::min_element(code_.buffers.begin(), code_.buffers.end(),
                          [&](const Buffer& a, const Buffer& b) { return distance(a) < distance(b); });
    throw Error(ErrorKind::RunFailed, "guard-overwritten",
                fmt::format("a kernel wrote at byte {} of {}, which has {} bytes", at - nearest.offset,
                            in_quotes(nearest.name), nearest.bytes),
                "this is a fault in Pumice: report it with the model");
  }

  const LoadedCode& loaded_;
  const Code& code_;
  Stream stream_;
  /// So many of the buffers' bytes lie in the caller's arena. The copies of the inputs and outputs never do.
  std::int64_t borrowed_bytes_;
  DeviceMemory memory_, state_;
  RunOrder order_;
  Addresses addresses_;
  HostBuffers host_;
  RunGraphs graphs_;
  /// As the inputs give them, and as the last run left them.
  Ints given_symbols_, symbols_;
  bool has_enqueued_ = false, keeps_inputs_ = false, passes_infinities_ = false;
  /// A copy of the state's first word, which enqueued runs write as they end.
  std::shared_ptr<int> failed_layer_;
  /// Kernels write them: see kStateOverflowOffset.
  std::shared_ptr<int> overflow_signs_;
  /// Two words for each of Code::counts, to which they are downloaded.
  std::shared_ptr<int> counts_;
  std::vector<DevicePointer> enqueued_inputs_;
};

LoadedCode::LoadedCode(const Gpu& gpu, const Segment& segment, bool keep_activations)
    : gpu_(gpu),
      code_(Code::from_record(segment.program)),
      planned_bytes_(round_up(segment.arena_bytes, kBufferAlignment)),
      updates_in_place_(!segment.updated_in_place.empty()) {
  if (keep_activations) {
    activations_ = stored_activations(segment.program, code_);
    unshare_buffers(code_);
  }
  for (const Layer& layer : segment.layers) layer_names_.push_back(layer.name);
  std::vector<int> shared_bytes(code_.kernels.size());
  for_each_step(code_.steps, [&](const Step& step) {
    only_launches_ &= step.kind == Step::Kind::Launch;
    if (step.kind != Step::Kind::Launch) return;
    shared_bytes[step.launch.kernel] = std::max(shared_bytes[step.launch.kernel], step.launch.shared_bytes);
    for (const Argument& argument : step.launch.arguments) {
      has_checks_ |= argument.place == Place{.space = Place::Space::State};
      watches_overflow_ |=
          argument.place == Place{.space = Place::Space::State, .offset = kStateOverflowOffset};
    }
  });
  // A graph would hold the run's number, and so serve only one run.
  can_be_replayed_ = only_launches_ && std::ranges::none_of(code_.symbols, is_draw_symbol);

  const int most_shared =
      shared_bytes.empty() ? 0 : *std::max_element(shared_bytes.begin(), shared_bytes.end());
  if (!runs_on(code_.sm, gpu.sm()) || most_shared > gpu.attribute(Attribute::SharedBytesPerBlock))
    throw Error(ErrorKind::Unsupported, "engine-incompatible",
                fmt::format("the engine is for sm_{}, and {} is sm_{}", code_.sm, gpu.name(), gpu.sm()),
                "build it on this machine, without --target");

  const Gpu::Scope scope(gpu);
  for (std::size_t i = 0; i < code_.kernels.size(); ++i)
    kernels_.emplace_back(gpu, code_.kernels[i], code_.sm, shared_bytes[i]);
  constants_ = DeviceConstants(gpu, Stream(gpu), code_.constants);
}

std::unique_ptr<Execution> LoadedCode::create_execution_in(void* arena) const {
  const Gpu::Scope scope(gpu_);
  const std::int64_t bytes = planned_bytes_ + kReadSlackBytes;
  if (arena != nullptr && !is_gpu_memory(gpu_, reinterpret_cast<DevicePointer>(arena), bytes))
    bad_input("arena", fmt::format("the arena is not {} bytes in the memory of GPU {}", bytes, gpu_.index()),
              "allocate it there");
  return std::make_unique<CodeExecution>(*this, arena);
}

std::unique_ptr<Program> load(const Segment& segment, const ProgramOptions& options) {
  if (segment.program.kind() == Record::Kind::Null)
    bad_input("plan-only", "the engine was only planned, so it has no kernels to run",
              "build it without plan_only");
  return std::make_unique<LoadedCode>(Gpu::open(options.gpu), segment, options.keep_activations);
}

std::int64_t arena_bytes(std::int64_t planned_bytes) {
  return round_up(planned_bytes, kBufferAlignment) + kReadSlackBytes;
}

std::vector<DeviceStatus> status() {
  const DriverSearch& search = find_driver();
  if (search.driver == nullptr) return {{.description = search.cause, .fix = search.fix}};
  int count = 0;
  search.driver->check(search.driver->device_count(&count), "counting GPUs");
  std::vector<DeviceStatus> all;
  for (int i = 0; i < count; ++i) {
    const Gpu gpu(*search.driver, i);
    const std::string description = fmt::format("{}, sm_{}, {} multiprocessors, {}", gpu.name(), gpu.sm(),
                                                gpu.attribute(Attribute::Multiprocessors),
                                                bytes_text(static_cast<double>(gpu.memory_bytes())));
    if (gpu.sm() >= 75)
      all.push_back({.available = true, .description = description});
    else
      all.push_back(
          {.description = description + ": Pumice needs sm_75 or later", .fix = "use --device cpu"});
  }
  if (all.empty())
    all.push_back(
        {.description = "the driver sees no GPU", .fix = "check nvidia-smi and CUDA_VISIBLE_DEVICES"});
  return all;
}

}  // namespace pumice::cuda
