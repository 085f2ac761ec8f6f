#include "targets/cuda/runtime/execution.h"

#include <algorithm>
#include <map>

#include "base/errors.h"
#include "base/text.h"
#include "runtime/memory_plan.h"

namespace pumice::cuda {

class CodeExecution : public Execution {
 public:
  /// The GPU's context must be current.
  explicit CodeExecution(const LoadedCode& loaded)
      : loaded_(loaded),
        code_(loaded.code_),
        stream_(loaded.gpu_),
        memory_(loaded.gpu_, code_.buffer_bytes + kReadSlackBytes, "the activations"),
        state_(loaded.gpu_, kStateBytes, "the activations") {
    for (const Buffer& buffer : code_.buffers)
      addresses_.buffers.push_back(memory_.address() + buffer.offset);
    addresses_.constants = loaded.constants_.addresses;
    addresses_.state = state_.address();
    stream_.fill(state_.address(), 0, kStateBytes);
  }

  void set_inputs(std::span<const Tensor> inputs, const Ints& symbol_values) override {
    const Gpu::Scope scope(loaded_.gpu_);
    given_symbols_ = symbol_values;
    given_symbols_.resize(code_.symbols.size());
    if (code_.guarded) stream_.fill(memory_.address(), kGuardByte, code_.buffer_bytes);
    for (std::size_t i = 0; i < inputs.size(); ++i)
      stream_.upload(addresses_.buffers[code_.inputs.at(i).buffer], inputs[i].bytes().data(),
                     inputs[i].bytes().size());
  }

  void run() override {
    const Gpu::Scope scope(loaded_.gpu_);
    enqueue_run();
  }

  std::vector<Tensor> outputs() override {
    const Gpu::Scope scope(loaded_.gpu_);
    require_checks_passed();
    if (code_.guarded) require_guards_intact();
    std::vector<Tensor> tensors;
    for (const Binding& output : code_.outputs) {
      const Tensor& tensor = tensors.emplace_back(output.type.element, evaluate(output.type.shape, symbols_));
      stream_.download(tensor.bytes().data(), addresses_.buffers[output.buffer], tensor.bytes().size());
    }
    return tensors;
  }

  std::vector<double> time_runs(int count) override {
    const Gpu::Scope scope(loaded_.gpu_);
    return stream_.time(count, [&] { enqueue_run(); });
  }

  // Events between kernels would cost more than a small layer does, so each is repeated where it stands.
  std::vector<double> time_layers(int count) override {
    constexpr int kRepeats = 10;
    const Gpu::Scope scope(loaded_.gpu_);
    std::vector<double> times(loaded_.layer_names_.size());
    std::map<const Launch*, double> measured;
    symbols_ = given_symbols_;
    perform(code_.steps, [&](const Launch& launch) {
      enqueue(launch);
      const auto [entry, is_new] = measured.try_emplace(&launch);
      if (is_new)
        entry->second =
            stream_.time_repeated(kRepeats, std::max(3, count / kRepeats), [&] { enqueue(launch); });
      times.at(launch.layer) += entry->second / 1000;
    });
    stream_.fill(state_.address(), 0, kStateBytes);
    return times;
  }

 private:
  using Launcher = std::function<void(const Launch&)>;
  static constexpr std::size_t kMostGraphs = 64;

  void enqueue(const Launch& launch) const {
    loaded_.kernels_[launch.kernel].launch(launch, addresses_, symbols_, stream_);
  }

  void enqueue_run() {
    symbols_ = given_symbols_;
    auto enqueue_all = [&] { perform(code_.steps, [&](const Launch& launch) { enqueue(launch); }); };
    if (!loaded_.only_launches_) return enqueue_all();
    auto found = graphs_.find(symbols_);
    if (found == graphs_.end()) {
      if (graphs_.size() == kMostGraphs) graphs_.clear();
      found = graphs_.emplace(symbols_, stream_.capture(enqueue_all)).first;
    }
    stream_.replay(found->second);
  }

  template <class T>
  T read(const Place& place) const {
    T value{};
    stream_.download(&value, addresses_.of(place, symbols_), sizeof value);
    return value;
  }

  void set_symbol(int index, std::int64_t value) {
    const Symbol& symbol = code_.symbols[index];
    if (value > symbol.max)
      throw Error(ErrorKind::RunFailed, "size-from-data",
                  fmt::format("{} reached {}, and the engine has room for {}", in_quotes(symbol.name), value,
                              symbol.max),
                  "give the model a constant bound for it");
    symbols_[index] = value;
  }

  void perform(const std::vector<Step>& steps, const Launcher& launch) {
    for (const Step& step : steps) {
      switch (step.kind) {
        case Step::Kind::Launch: launch(step.launch); break;
        case Step::Kind::ReadSymbol: set_symbol(step.symbol, read<std::int64_t>(*step.number)); break;
        case Step::Kind::SetSymbol: set_symbol(step.symbol, step.value.evaluate(symbols_)); break;
        case Step::Kind::If:
          perform(read<std::uint8_t>(*step.condition) != 0 ? step.body : step.otherwise, launch);
          break;
        case Step::Kind::Loop: perform_loop(step, launch); break;
      }
    }
  }

  void perform_loop(const Step& loop, const Launcher& launch) {
    const auto most_trips = read<std::int64_t>(*loop.number);
    // A condition that is a constant need not be waited for again.
    const bool may_change = loop.condition->space != Place::Space::Constant;
    bool go_on = read<std::uint8_t>(*loop.condition) != 0;
    std::int64_t trip = 0;
    for (; trip < most_trips && go_on; ++trip) {
      set_symbol(loop.symbol, trip + 1);
      symbols_[loop.symbol] = trip;
      perform(loop.body, launch);
      if (may_change) go_on = read<std::uint8_t>(*loop.condition) != 0;
    }
    symbols_[loop.symbol] = trip;
  }

  void require_checks_passed() const {
    if (!loaded_.has_checks_) return;
    const int layer = read<int>({.space = Place::Space::State});
    if (layer == 0) return;
    stream_.fill(state_.address(), 0, sizeof layer);
    throw Error(
        ErrorKind::RunFailed, "index-out-of-range",
        fmt::format("an index is out of range in layer {}", in_quotes(loaded_.layer_names_.at(layer - 1))),
        "check the inputs that its indices or sizes come from");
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
  DeviceMemory memory_, state_;
  Addresses addresses_;
  /// As the inputs give them, and as the last run left them.
  Ints given_symbols_, symbols_;
  std::map<Ints, std::shared_ptr<void>> graphs_;
};

LoadedCode::LoadedCode(const Gpu& gpu, const Segment& segment)
    : gpu_(gpu), code_(Code::from_record(segment.program)) {
  for (const Layer& layer : segment.layers) layer_names_.push_back(layer.name);
  std::vector<int> shared_bytes(code_.kernels.size());
  for_each_step(code_.steps, [&](const Step& step) {
    only_launches_ &= step.kind == Step::Kind::Launch;
    if (step.kind != Step::Kind::Launch) return;
    shared_bytes[step.launch.kernel] = std::max(shared_bytes[step.launch.kernel], step.launch.shared_bytes);
    for (const Argument& argument : step.launch.arguments)
      has_checks_ |= argument.kind == Argument::Kind::LayerNumber;
  });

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

std::unique_ptr<Execution> LoadedCode::create_execution() const {
  const Gpu::Scope scope(gpu_);
  return std::make_unique<CodeExecution>(*this);
}

std::unique_ptr<Program> load(const Segment& segment, const ProgramOptions& options) {
  if (segment.program.kind() == Record::Kind::Null)
    bad_input("plan-only", "the engine was only planned, so it has no kernels to run",
              "build it without plan_only");
  return std::make_unique<LoadedCode>(Gpu::open(options.gpu), segment);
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
