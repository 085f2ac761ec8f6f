// A ConvTranspose with groups, dilation or padding -> a dense one with none, and a crop.
#include <algorithm>

#include "dla_prepare/convolution.h"
#include "dla_prepare/rewrites.h"

namespace pumice::prepare {
namespace {

Outcome plain_deconvolution(Preparation& p, const EditNode& node) {
  if (!node.is("ConvTranspose") || !p.falls_back(node) || !p.is_image(node.input(0))) return std::nullopt;
  const std::optional<Tensor> stored = p.constant(node.input(1));
  if (!stored) return std::nullopt;
  if (node.has("output_shape") || node.text("auto_pad").starts_with("SAME"))
    return p.decline(node, "its padding is implied; export it with explicit pads");
  const Ints &in = p.shape(node.input(0)), &out = p.shape(node.output()), &old = stored->shape();
  const Sliding sliding = sliding_of(p, node, {old[2], old[3]});
  const std::int64_t groups = node.integer("group", 1);
  if (groups == 1 && sliding.pads == Ints(4) && sliding.dilations == Ints{1, 1}) return std::nullopt;

  // Zeros at the filter's end make up for an output_padding that reaches beyond it.
  Ints filter, ends;
  bool crops = false;
  for (const int axis : {0, 1}) {
    const std::int64_t reach = (in[2 + axis] - 1) * sliding.strides[axis];
    ends.push_back(sliding.pads[axis] + out[2 + axis]);
    filter.push_back(std::max((old[2 + axis] - 1) * sliding.dilations[axis] + 1, ends[axis] - reach));
    crops = crops || reach + filter[axis] != out[2 + axis];
  }
  if (std::max(filter[0], filter[1]) > kWidestFilter ||
      in[1] * out[1] * filter[0] * filter[1] > kMostMadeWeights)
    return p.decline(node, "as a dense layer without dilation it would be too large");
  Convolution dense(in[1], out[1], filter[0], filter[1]);
  const std::vector<float> weights = to_floats(*stored);
  for (std::int64_t i = 0; i < std::ssize(weights); ++i) {
    const std::int64_t x = i % old[3], y = i / old[3] % old[2], k = i / old[3] / old[2] % old[1],
                       c = i / old[3] / old[2] / old[1];
    dense.at(c, c / (in[1] / groups) * old[1] + k, y * sliding.dilations[0], x * sliding.dilations[1]) =
        weights[i];
  }
  Replacement r(p, node);
  std::vector<std::string> inputs = node.inputs;
  inputs[1] = r.floats(dense.shape, dense.weights);
  const std::string y =
      r.add("ConvTranspose", inputs, {{"kernel_shape", filter}, {"strides", sliding.strides}});
  r.finish(crops ? r.slice(y, {2, 3}, {sliding.pads[0], sliding.pads[1]}, ends) : y);
  return crops ? "it becomes a dense ConvTranspose without padding, and a crop"
               : "it becomes a dense ConvTranspose";
}

}  // namespace

const DlaRewrite kPlainDeconvolution{
    {"prepare-deconvolution",
     "A ConvTranspose with groups, dilation or padding becomes a dense one with none of them, and a crop."},
    plain_deconvolution};

}  // namespace pumice::prepare
