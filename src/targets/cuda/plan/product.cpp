#include "targets/cuda/plan/product.h"

#include <algorithm>
#include <numeric>

#include "base/errors.h"
#include "base/text.h"
#include "targets/cuda/plan/product_input.h"
#include "targets/cuda/plan/shortcuts.h"

namespace pumice::cuda {
namespace {

const Rule kWgmma("gpu-wgmma",
                  "On Hopper, a layer that wgmma and the copy engine cannot take runs on mma.sync.");
const Rule kTf32("gpu-tf32", "TF32 needs sm_80 or later. On an older GPU a layer runs in true FP32.");
const Rule kShortcut(
    "gpu-shortcut",
    "A 1x1 convolution whose result is only added to another convolution's becomes further steps of that "
    "one's reduction.");
const Rule kSparseOnGpu(
    "sparse-gpu",
    "Sparse tensor cores need sm_80 or later, FP16 or INT8, and, in a grouped convolution, a multiple of 4 "
    "input channels in each group.");
const Rule kSparsityOff("sparse-off", "With --sparsity off no layer runs sparse.");

}  // namespace

bool has_int8_operands(const Graph& graph, const Node& node) {
  const Type &data = graph.type(node.inputs[0]), &weights = graph.type(node.inputs[1]);
  if (!data.quantization || !weights.quantization) return false;
  const Quantization& of_weights = *weights.quantization;
  const bool by_output = of_weights.scales.size() == 1 ||
                         of_weights.axis == (node.as<Conv>() != nullptr ? 0 : weights.rank() - 1);
  return data.element == DataType::Int8 && weights.element == DataType::Int8 && of_weights.zero_point == 0 &&
         by_output;
}

double best_estimate(const std::vector<Candidate>& candidates) {
  double best = 1e30;
  for (const Candidate& candidate : candidates) best = std::min(best, candidate.estimated_us);
  return best;
}

Product::Product(Lowering& lowering, const Node& node)
    : lowering_(lowering),
      graph_(lowering.graph()),
      node_(node),
      conv_(node.as<Conv>()),
      data_(graph_.type(node.inputs[0])),
      weights_(graph_.type(node.inputs[1])),
      result_(graph_.type(node.output())),
      channel_axis_(conv_ != nullptr ? 1 : result_.rank() - 1),
      outputs_(result_.shape[channel_axis_].value()),
      layer_(lowering.layer_of(node)) {
  set_geometry();
  choose_arithmetic();
  problem_->filter = filter_of(node_);
  problem_->epilogue.expr = conv_ != nullptr ? conv_->epilogue : node_.as<MatMul>()->epilogue;
  set_scale_and_bias();
}

void Product::bind(std::optional<ValueId> source) {
  if (const auto match = match_shortcut(graph_, node_))
    add_shortcut(*match->shortcut), problem_->epilogue.expr = match->epilogue;
  set_input(source.value_or(node_.inputs[0]));
  set_operands();
  const Layout natural =
      conv_ != nullptr ? Layout::channels_last(result_.rank()) : Layout::row_major(result_.rank());
  problem_->epilogue.output = MatrixView(lowering_.write(node_.output(), natural), channel_axis_);
}

void Product::set_geometry() {
  if (conv_ == nullptr) return;
  auto axis = [&](int i) {
    const Window& window = conv_->window;
    return FilterAxis{weights_.shape[2 + i].value(), window.strides[i], window.dilations[i],
                      window.pads_begin[i], window.pads_end[i]};
  };
  if (data_.rank() == 4) problem_->y = axis(0);
  problem_->x = axis(data_.rank() - 3);
  problem_->out_height = data_.rank() == 4 ? result_.shape[2] : 1;
  problem_->out_width = result_.shape.back();
  problem_->groups = conv_->groups;
  is_depthwise_ = conv_->groups > 1 && conv_->groups == outputs_ && data_.shape[1] == Dim(outputs_);
}

void Product::choose_arithmetic() {
  const Precision asked = lowering_.precision_of(node_);
  const bool is_half =
      weights_.element == DataType::Float16 || (weights_.quantization && data_.element == DataType::Float16);
  Arithmetic& arithmetic = problem_->arithmetic;
  arithmetic = has_int8_operands(graph_, node_) ? Arithmetic::Int8
               : is_half                        ? Arithmetic::Fp16
               : asked == Precision::Tf32       ? Arithmetic::Tf32
                                                : Arithmetic::Fp32;
  if (arithmetic == Arithmetic::Tf32 && !is_depthwise_ && !lowering_.target().has_ampere_instructions())
    layer_.decisions.push_back(
        kTf32.declined(fmt::format("sm_{} has no TF32", lowering_.target().sm), "use --precision fp16"));
  if (arithmetic == Arithmetic::Tf32 && (is_depthwise_ || !lowering_.target().has_ampere_instructions()))
    arithmetic = Arithmetic::Fp32;
  constexpr const char* kNames[] = {"fp32", "tf32", "fp16", "int8"};
  layer_.precision = kNames[static_cast<int>(arithmetic)];
  // The depthwise kernel widens whatever it reads.
  const bool keeps_storage = arithmetic == Arithmetic::Int8 || (is_depthwise_ && !data_.quantization);
  stored_ =
      keeps_storage ? data_ : Type{arithmetic == Arithmetic::Fp16 ? DataType::Float16 : DataType::Float32};
}

std::shared_ptr<const Filter> Product::filter_of(const Node& node) const {
  const Type type = graph_.type(node.inputs[1]);
  const DataType element = is_depthwise_ ? DataType::Float32 : stored_.element;
  const bool keeps_codes = problem_->arithmetic == Arithmetic::Int8, is_conv = conv_ != nullptr;
  return std::make_shared<Filter>(
      size_of(element), outputs_, problem_->groups,
      [=, stored = *graph_.constant(node.inputs[1]), outputs = outputs_] {
        const Bytes bytes =
            (type.quantization && !keeps_codes ? decode(stored, type) : stored).cast(element).bytes();
        const std::int64_t depth = stored.count() / outputs;
        return is_conv ? swap_inner_axes(bytes, size_of(element), outputs, stored.shape()[1],
                                         depth / stored.shape()[1])
                       : swap_inner_axes(bytes, size_of(element), 1, depth, outputs);
      });
}

std::vector<float> Product::by_channel(ValueId constant) const {
  std::vector<float> values = to_floats(decode(*graph_.constant(constant), graph_.type(constant)));
  if (values.size() == 1) values.resize(outputs_, values[0]);
  return values;
}

// sum((code - zero) * w) = sum(code * w) - zero * sum(w), and the second term is a constant.
void Product::set_scale_and_bias() {
  Epilogue& epilogue = problem_->epilogue;
  epilogue.bias = by_channel(node_.inputs[2]);
  if (!has_int8_operands(graph_, node_)) return;
  const std::vector<float>& scales = weights_.quantization->scales;
  for (std::int64_t k = 0; k < outputs_; ++k)
    epilogue.scale.push_back(data_.quantization->scales[0] * scales[scales.size() == 1 ? 0 : k]);
  if (data_.quantization->zero_point == 0 || is_depthwise_) return;
  const auto* row = reinterpret_cast<const std::int8_t*>(problem_->filter->rows().data());
  const std::int64_t depth = weights_.count().value() / outputs_;
  for (std::int64_t k = 0; k < outputs_; ++k, row += depth)
    epilogue.bias[k] =
        static_cast<float>(epilogue.bias[k] - std::accumulate(row, row + depth, 0.0) *
                                                  data_.quantization->zero_point * epilogue.scale[k]);
}

void Product::add_shortcut(const Node& node) {
  const Ints& strides = node.as<Conv>()->window.strides;
  problem_->shortcut = {images_for(lowering_, node, 1, stored_), strides[0], strides[1], filter_of(node)};
  const std::vector<float> bias = by_channel(node.inputs[2]);
  for (std::int64_t k = 0; k < outputs_; ++k) problem_->epilogue.bias[k] += bias[k];

  lowering_.absorb(layer_, node, node.output());
  layer_.decisions.push_back(
      kShortcut.applied(fmt::format("{} is summed in the same kernel", in_quotes(node.origin.name()))));
}

void Product::set_input(ValueId source) {
  ConvProblem& problem = *problem_;
  const Dim none = 0;
  const bool pads = problem.y.pad_begin != none || problem.y.pad_end != none || problem.x.pad_begin != none ||
                    problem.x.pad_end != none;
  const bool folds = conv_ != nullptr && is_narrow_input(problem, data_.shape[1].value());
  if (folds || (pads && !is_depthwise_ && stored_.quantization && stored_.quantization->zero_point != 0))
    return repack_input(lowering_, node_, source, stored_, folds, problem);
  problem.input = images_for(lowering_, node_, conv_ != nullptr ? 1 : data_.rank() - 1, stored_);
  if (conv_ == nullptr) problem.out_height = problem.input.height, problem.out_width = problem.input.width;
  // A one-dimensional convolution's images are rows, whose count Images took for a height.
  if (conv_ != nullptr && data_.rank() == 3) {
    std::swap(problem.input.count, problem.input.height);
    problem.input.image_pitch = problem.input.row_pitch;
  }
}

bool Product::varies_only_by_channel(const Type& type) const {
  const int axis = channel_axis_ - (result_.rank() - type.rank());
  return type.computed_as() == DataType::Float32 &&
         (type.count() == Dim(1) || (axis >= 0 && type.count() == type.shape[axis]));
}

void Product::set_operands() {
  Epilogue& epilogue = problem_->epilogue;

  for (const Term& term : epilogue.expr.terms) {
    if (term.op != ScalarOp::Operand) continue;
    const ValueId value = node_.inputs[term.index];
    if (graph_.constant(value) != nullptr && varies_only_by_channel(graph_.type(value)))
      epilogue.channel_operands[term.index] = by_channel(value);
    else
      epilogue.operands[term.index] =
          MatrixView(broadcast(lowering_.view(value), result_.shape), channel_axis_);
  }
}

std::optional<Decision> Product::why_not_sparse() const {
  if (!lowering_.target().has_ampere_instructions())
    return kSparseOnGpu.declined(fmt::format("sm_{} has no sparse tensor cores", lowering_.target().sm));
  if (problem_->arithmetic != Arithmetic::Fp16 && problem_->arithmetic != Arithmetic::Int8)
    return kSparseOnGpu.declined(
        fmt::format("it runs in {}, and sparse tensor cores take FP16 or INT8", layer_.precision),
        "use --precision fp16 or int8");
  if (problem_->groups > 1 && problem_->group_channels() % 4 != 0)
    return kSparseOnGpu.declined(
        fmt::format("each group has {} input channels, not a multiple of 4", problem_->group_channels()));
  if (conv_ != nullptr && data_.shape[1].value() < 4)
    return kSparseOnGpu.declined(
        fmt::format("it has {} input channels, fewer than one run of 4", data_.shape[1].value()));
  return std::nullopt;
}

void Product::append_candidates(bool sparse, bool with_wgmma, std::vector<Candidate>& all) const {
  for (Candidate& c : mma_sync_candidates(problem_, sparse, lowering_.storage(), lowering_.target()))
    all.push_back(std::move(c));
  if (!with_wgmma) return;
  for (Candidate& c : wgmma_candidates(problem_, sparse, lowering_.storage(), lowering_.target()))
    all.push_back(std::move(c));
}

std::vector<Candidate> Product::list_candidates() {
  const Sparsity asked = lowering_.context().options.sparsity;
  const std::optional<Decision> obstacle = why_not_sparse();
  LayerSparsity& sparsity = layer_.sparsity ? *layer_.sparsity : layer_.sparsity.emplace();
  sparsity.permitted = !obstacle;
  if (sparsity.pattern && obstacle)
    layer_.decisions.push_back(*obstacle);
  else if (sparsity.pattern && asked == Sparsity::Off)
    layer_.decisions.push_back(
        kSparsityOff.declined("its weights are 2:4, but sparsity is off", "use --sparsity auto"));
  if (is_depthwise_) return depthwise_candidates(problem_, lowering_.storage(), lowering_.target());

  bool with_wgmma = lowering_.target().has_wgmma() && problem_->arithmetic != Arithmetic::Fp32;
  if (const auto reason = with_wgmma ? wgmma_obstacle(*problem_, lowering_.storage()) : std::nullopt)
    layer_.decisions.push_back(kWgmma.declined(*reason)), with_wgmma = false;
  const bool may_be_sparse = sparsity.pattern && sparsity.permitted && asked != Sparsity::Off;
  std::vector<Candidate> candidates;
  if (may_be_sparse) append_candidates(true, with_wgmma, candidates);
  if (!may_be_sparse || asked != Sparsity::Always) append_candidates(false, with_wgmma, candidates);
  return candidates;
}

}  // namespace pumice::cuda
