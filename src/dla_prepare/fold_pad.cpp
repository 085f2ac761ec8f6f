// conv(pad(x, 0)) -> conv(x) with wider borders, and likewise for a pool.
#include <algorithm>

#include "dla_prepare/convolution.h"
#include "dla_prepare/rewrites.h"
#include "dla_prepare/zero_pad.h"

namespace pumice::prepare {
namespace {

bool is_rectified(const Preparation& p, const std::string& tensor) {
  const EditNode* producer = p.model.producer(tensor);
  return producer != nullptr && is_one_of(*producer, {"Relu", "Sigmoid"});
}

/// The reader's own borders with `pads` added, if that gives the same and the DLA takes them.
std::optional<Ints> wider_pads(const Preparation& p, const EditNode& pad, const EditNode& reader,
                               const Ints& pads) {
  if (!is_one_of(reader, {"Conv", "AveragePool", "MaxPool"}) || reader.input(0) != pad.output() ||
      reader.integer("ceil_mode", 0) != 0 || reader.outputs.size() != 1)
    return std::nullopt;
  const Ints window = reader.is("Conv") ? Ints{p.shape(reader.input(1))[2], p.shape(reader.input(1))[3]}
                                        : reader.integers("kernel_shape");
  Ints wider = sliding_of(p, reader, window).pads;
  if (reader.is("AveragePool") && wider != Ints(4) && reader.integer("count_include_pad", 0) == 0)
    return std::nullopt;
  // A MaxPool ignores its own padding, which is the same as zeros only if nothing is below zero.
  if (reader.is("MaxPool") && !is_rectified(p, pad.input(0))) return std::nullopt;
  for (const int side : {0, 1, 2, 3}) {
    wider[side] += pads[side < 2 ? 2 + side : 4 + side];
    if (wider[side] >= window[side % 2]) return std::nullopt;
  }
  return wider;
}

Outcome fold_zero_pad(Preparation& p, const EditNode& pad) {
  const std::optional<Ints> pads = zero_pads(p, pad);
  if (!pads || (*pads)[1] != 0 || (*pads)[5] != 0) return std::nullopt;
  Outcome outcome;
  for (const EditNode* reader : p.readers(pad.output())) {
    const std::optional<Ints> wider = wider_pads(p, pad, *reader, *pads);
    if (!wider) continue;
    EditNode edited = *reader;
    edited.inputs[0] = pad.input(0);
    edited.attributes.erase("auto_pad");
    edited.attributes["pads"] = *wider;
    if (reader->is("AveragePool")) edited.attributes["count_include_pad"] = std::int64_t{1};
    p.model.update(std::move(edited));
    outcome = "it is folded into " + describe(*reader);
  }
  return outcome;
}

}  // namespace

std::optional<Ints> zero_pads(const Preparation& p, const EditNode& node) {
  if (!node.is("Pad") || !p.is_image(node.input(0)) || node.text("mode", "constant") != "constant" ||
      node.real("value", 0) != 0)
    return std::nullopt;
  const std::optional<Tensor> fill = node.input(2).empty() ? Tensor() : p.known(node.input(2));
  const std::optional<Ints> listed = p.known_list(node, "pads", 1);
  std::optional<Ints> axes = p.known_list(node, "axes", 3);
  if (!fill || to_floats(*fill) != std::vector<float>(fill->count()) || !listed || !axes) return std::nullopt;
  if (axes->empty()) axes = counting_from(0, 4);
  Ints pads(8);
  for (std::size_t i = 0; i < axes->size(); ++i) {
    pads[((*axes)[i] + 4) % 4] = listed->at(i);
    pads[((*axes)[i] + 4) % 4 + 4] = listed->at(axes->size() + i);
  }
  if (pads[0] != 0 || pads[4] != 0 || *std::min_element(pads.begin(), pads.end()) < 0) return std::nullopt;
  return pads;
}

const DlaRewrite kFoldPad{
    {"prepare-fold-pad", "A Pad of zeros goes into the convolution or the pool after it."}, fold_zero_pad};

}  // namespace pumice::prepare
