#include "cli/built_in_networks.h"

#include <array>
#include <cmath>

#include "io/seeded_input.h"
#include "onnx/edit/node_writer.h"

namespace pumice::cli {
namespace {

/// A tensor of the network that is being written.
struct Features {
  std::string name;
  std::int64_t channels = 0;
};

class NetworkWriter {
 public:
  NetworkWriter(std::string_view name, DataType type, const Ints& shape)
      : model_(onnx::edit::blank_model(std::string(name), declared("input", type, shape), 17)) {}

  /// Bottlenecks, as in ResNet-50.
  onnx::ModelFile residual(bool is_sparse) {
    Features x = conv({"input", 3}, 64, 7, 2);
    x.name = add_("MaxPool", {relu(x).name},
                  {{"kernel_shape", Ints{3, 3}}, {"strides", Ints{2, 2}}, {"pads", Ints(4, 1)}});
    is_sparse_ = is_sparse;
    for (const std::int64_t width : {64, 64, 128, 128, 256}) {
      const std::int64_t stride = width > 64 && x.channels != 4 * width ? 2 : 1;
      const Features branch = conv(relu(conv(relu(conv(x, width, 1)), width, 3, stride)), 4 * width, 1);
      x = relu(sum(x.channels == branch.channels ? x : conv(x, branch.channels, 1, stride), branch));
    }
    return finish(x);
  }

  /// Inverted bottlenecks, as in MobileNetV2.
  onnx::ModelFile depthwise() {
    const auto clipped = [&](const Features& x) {
      return Features{add_("Clip", {x.name, add_.real(0), add_.real(6)}), x.channels};
    };
    Features x = conv(clipped(conv({"input", 3}, 32, 3, 2)), 16, 1);
    for (const std::int64_t width : {24, 24, 32, 32, 64, 64}) {
      const Features wide = clipped(conv(x, 6 * x.channels, 1));
      const Features narrow =
          conv(clipped(conv(wide, wide.channels, 3, width == x.channels ? 1 : 2, wide.channels)), width, 1);
      x = width == x.channels ? sum(x, narrow) : narrow;
    }
    return finish(x);
  }

  /// A camera's frame through a letterbox, and joined branches with SiLU, as in YOLOv8.
  onnx::ModelFile detector() {
    const auto silu = [&](const Features& x) {
      return Features{add_("Mul", {x.name, add_("Sigmoid", {x.name})}), x.channels};
    };
    const auto joined = [&](const Features& a, const Features& b) {
      return Features{add_("Concat", {a.name, b.name}, {{"axis", 1}}), a.channels + b.channels};
    };
    const std::string planes =
        add_("Transpose", {add_.cast("input", DataType::Float32)}, {{"perm", Ints{0, 3, 1, 2}}});
    const std::string small =
        add_("Resize", {planes, "", "", add_.list({1, 3, 180, 320})}, {{"mode", "linear"}});
    const std::string boxed = add_("Pad", {small, add_.list({0, 0, 70, 0, 0, 0, 70, 0}), add_.real(114)});
    Features x = silu(conv({add_("Div", {boxed, add_.real(255)}), 3}, 16, 3, 2)), finer;
    for (const std::int64_t width : {32, 64, 128}) {
      finer = x;
      x = silu(conv(x, width, 3, 2));
      x = silu(conv(joined(x, sum(x, silu(conv(silu(conv(x, width / 2, 3)), width, 3)))), width, 1));
    }
    x.name = add_("Resize", {x.name, "", add_.reals({4}, {1, 1, 2, 2})});
    return finish(conv(joined(x, finer), 84, 1));
  }

  /// Encoder layers with 6 heads of 64, as in a small vision transformer.
  onnx::ModelFile transformer() {
    Features x{"input", 384};
    const auto normalised = [&] {
      return Features{
          add_("LayerNormalization", {x.name, add_.reals({x.channels}, std::vector<float>(x.channels, 1))}),
          x.channels};
    };
    for (int layer = 0; layer < 2; ++layer) {
      const Features tokens = normalised();
      const auto heads = [&](const Ints& order) {
        return add_("Transpose",
                    {add_("Reshape", {linear(tokens, x.channels).name, add_.list({1, -1, 6, 64})})},
                    {{"perm", order}});
      };
      const std::string queries = heads({0, 2, 1, 3}), keys = heads({0, 2, 3, 1}),
                        values = heads({0, 2, 1, 3});
      const std::string shares =
          add_("Softmax", {add_("Mul", {add_("MatMul", {queries, keys}), add_.real(0.125)})});
      const std::string mixed =
          add_("Transpose", {add_("MatMul", {shares, values})}, {{"perm", Ints{0, 2, 1, 3}}});
      x = sum(x, linear({add_("Reshape", {mixed, add_.list({1, -1, x.channels})}), x.channels}, x.channels));
      x = sum(x, linear(relu(linear(normalised(), 4 * x.channels)), x.channels));
    }
    return finish(x);
  }

 private:
  static onnx::Declaration declared(const std::string& name, DataType type, const Ints& shape) {
    onnx::Declaration port{.name = name, .element = static_cast<int>(type)};
    if (!shape.empty()) port.shape.emplace();
    for (const std::int64_t size : shape) port.shape->push_back({size});
    return port;
  }

  /// They are scaled so that a sum of `terms` of them keeps the activations' size.
  Tensor weights(const Ints& shape, std::int64_t terms) {
    Tensor tensor = io::seeded_input(DataType::Float32, shape, ++seed_);
    for (float& weight : tensor.elements<float>()) weight *= std::sqrt(1.5F / static_cast<float>(terms));
    return tensor;
  }

  Features conv(const Features& x, std::int64_t filters, std::int64_t size, std::int64_t stride = 1,
                std::int64_t groups = 1) {
    const Tensor filter =
        weights({filters, x.channels / groups, size, size}, x.channels / groups * size * size);
    for (std::int64_t i = 0; is_sparse_ && i < filter.count(); ++i) {
      const std::int64_t channel = i / (size * size) % x.channels, output = i / (size * size) / x.channels;
      filter.elements<float>()[i] *= (channel + output) % 4 < 2 ? std::sqrt(2.0F) : 0;
    }
    return {add_("Conv", {x.name, add_.constant(filter), add_.constant(weights({filters}, 100))},
                 {{"strides", Ints(2, stride)}, {"pads", Ints(4, size / 2)}, {"group", groups}}),
            filters};
  }
  Features linear(const Features& x, std::int64_t columns) {
    return {add_("MatMul", {x.name, add_.constant(weights({x.channels, columns}, x.channels))}), columns};
  }
  Features relu(const Features& x) { return {add_("Relu", {x.name}), x.channels}; }
  Features sum(const Features& a, const Features& b) { return {add_("Add", {a.name, b.name}), a.channels}; }

  onnx::ModelFile finish(const Features& result) {
    model_.replace_outputs(declared(result.name, DataType::Float32, {}));
    return model_.to_file();
  }

  onnx::edit::Model model_;
  onnx::edit::NodeWriter add_{model_, ""};
  bool is_sparse_ = false;
  int seed_ = 0;
};

}  // namespace

std::string_view network_name(BuiltInNetwork network) {
  constexpr std::array<std::string_view, 5> kNames{"residual", "residual, 2:4", "depthwise", "detector",
                                                   "transformer"};
  return kNames.at(static_cast<int>(network));
}

onnx::ModelFile built_in_network(BuiltInNetwork network) {
  const std::string_view name = network_name(network);
  if (network == BuiltInNetwork::Detector)
    return NetworkWriter(name, DataType::UInt8, {1, 720, 1280, 3}).detector();
  if (network == BuiltInNetwork::Transformer)
    return NetworkWriter(name, DataType::Float32, {1, 197, 384}).transformer();
  NetworkWriter writer(name, DataType::Float32, {1, 3, 224, 224});
  return network == BuiltInNetwork::Depthwise ? writer.depthwise()
                                              : writer.residual(network == BuiltInNetwork::SparseResidual);
}

}  // namespace pumice::cli
