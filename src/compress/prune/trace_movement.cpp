// The tracer's rules for operators that move channels.
#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "compress/prune/tracer.h"

namespace pumice::pruning {
namespace {

std::int64_t elements_after(const Ints& shape, int axis) {
  return element_count(std::span(shape).subspan(axis + 1));
}

Atoms first_channels(const Atoms& channels, std::int64_t count) {
  return {channels.begin(), channels.begin() + count};
}

/// Sets an element of a list that old opsets have as an attribute.
Mend attribute_mend(const OnnxNode& node, const std::string& attribute, std::int64_t position,
                    Atoms channels) {
  return [=, id = node.id, channels = std::move(channels)](Model& model, const Survivors& survivors) {
    Ints values = model.node(id).integers(attribute);
    values[position] = survivors.count(channels);
    model.set_attribute(model.node(id), attribute, values);
  };
}

}  // namespace

Track Tracer::taken(const Track& in, const Ints& positions) {
  ties_.note_selection(in.atoms, positions);
  Track out{in.axis};
  for (const std::int64_t position : positions) {
    out.atoms.push_back(in.atoms[position]);
    out.spreads.push_back(in.spreads[position]);
  }
  return out;
}

Tracer::Refusal Tracer::follow_movement(const OnnxNode& node, const Track& in) {
  if (node.is("Reshape") || node.is("Flatten") || node.is("Squeeze") || node.is("Unsqueeze"))
    return follow_reshape(node, in);
  if (node.is("Resize") || node.is("Upsample")) return follow_resize(node, in);
  if (node.is("Slice")) return follow_slice(node, in);
  if (node.is("Pad")) return follow_pad(node, in);
  if (node.is("Gather")) return follow_gather(node, in);
  if (!node.is("Transpose")) return "which pruning cannot follow them through";
  const Ints order = node.integers("perm");
  Track out = in;
  out.axis = order.empty() ? rank(node.input(0)) - 1 - in.axis
                           : static_cast<int>(std::find(order.begin(), order.end(), in.axis) - order.begin());
  return give(node, out);
}

Tracer::Refusal Tracer::follow_concat(const OnnxNode& node) {
  std::optional<int> channel_axis;
  for (const std::string& input : node.inputs)
    if (const Track* in = track(input);
        in != nullptr && std::exchange(channel_axis, in->axis).value_or(in->axis) != in->axis)
      return "whose inputs have their channels on different axes";
  Track out{channel_axis.value()};
  const bool joins_channels = axis_of(node.output(), node.integer("axis", 1)) == out.axis;
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    const std::string& input = node.input(i);
    const std::int64_t count = tensors_.shape(input).at(out.axis);
    Track piece{out.axis, {}, std::vector<float>(count, 1)};
    if (const Track* in = track(input)) {
      piece = *in;
    } else if (joins_channels || count == 1) {
      piece.atoms = fixed_channels(node, count, input);
    } else {
      piece.atoms = ties_.add_channels(node, count);
      if (Refusal refusal = add_slot(node, i, out.axis, piece.atoms)) return refusal;
    }
    if (joins_channels || i == 0) {
      out.atoms.insert(out.atoms.end(), piece.atoms.begin(), piece.atoms.end());
      out.spreads.insert(out.spreads.end(), piece.spreads.begin(), piece.spreads.end());
    } else {
      ties_.tie(out.atoms, piece.atoms);
      for (std::int64_t c = 0; c < count; ++c) out.spreads[c] = std::max(out.spreads[c], piece.spreads[c]);
    }
  }
  return give(node, out);
}

// The channels either lie whole within an axis of the result, or are cut into equal parts, as in a channel
// shuffle. Those parts must then lose the same places, unless they are groups that go whole.
Tracer::Refusal Tracer::follow_reshape(const OnnxNode& node, const Track& in) {
  if (node.is("Squeeze") && listed(node, "axes", 1).value_or(Ints()).empty())
    hold(in.atoms, Ties::Hold::Count, fmt::format("{} would drop an axis of one channel", describe(node)));
  const Ints &from = tensors_.shape(node.input(0)), &to = tensors_.shape(node.output());
  const std::int64_t count = from[in.axis], stride = elements_after(from, in.axis);
  if (element_count(to) == 0) return "whose result is empty";
  std::optional<Track> out;
  if (const std::optional<int> axis = group_axis(node, in)) {
    out = grouped(in, to[*axis], elements_after(to, *axis) / stride);
    out->axis = *axis;
  }
  for (int axis = 0; axis < std::ssize(to) && !out; ++axis) {
    const std::int64_t size = to[axis], own_stride = elements_after(to, axis);
    const bool holds_all = stride % own_stride == 0 && size * own_stride % (count * stride) == 0;
    if (size == 1 || !(holds_all || (own_stride == stride && count % size == 0))) continue;
    out = Track{axis};
    for (std::int64_t i = 0; i < size; ++i) {
      out->atoms.push_back(in.atoms[i * own_stride / stride % count]);
      out->spreads.push_back(in.spreads[i * own_stride / stride % count]);
    }
    for (std::int64_t i = size; i < count; ++i) {
      ties_.tie({in.atoms[i]}, {in.atoms[i % size]});
      out->spreads[i % size] = std::max(out->spreads[i % size], in.spreads[i]);
    }
  }
  if (!out) return "which mixes them with another axis";
  if (!node.is("Reshape")) return give(node, *out);

  const std::optional<Ints> shape = listed(node, "shape", 1);
  if (!shape || node.has("shape")) return "whose shape is not known";
  // A 0 copies the size of the same axis of the input.
  if (in.axis != out->axis && in.axis < std::ssize(*shape) && (*shape)[in.axis] == 0)
    return "which copies their number";
  const std::int64_t entry = (*shape)[out->axis];
  if (entry == -1 || (entry == 0 && in.axis == out->axis && to[out->axis] == count)) return give(node, *out);
  // A size that other axes are merged into may be open, and then no number can stand for it.
  const bool may_be_open = tensors_.varies(node.input(1)) && origins(node.input(1))[out->axis].follows_others;
  if (may_be_open && std::count(shape->begin(), shape->end(), -1) != 0)
    return "whose shape is computed from theirs";
  if (Refusal refusal = mend_size(node, 1, out->axis, out->atoms,
                                  may_be_open ? std::optional<std::int64_t>(-1) : std::nullopt))
    return refusal;
  return give(node, *out);
}

Tracer::Refusal Tracer::follow_resize(const OnnxNode& node, const Track& in) {
  if (tensors_.shape(node.output())[in.axis] != std::ssize(in.atoms) ||
      node.text("coordinate_transformation_mode") == "tf_crop_and_resize")
    return "which resizes them";
  Ints axes = node.integers("axes", counting(rank(node.input(0))));
  for (std::int64_t& axis : axes) axis = axis_of(node.input(0), axis);
  const std::int64_t position = std::find(axes.begin(), axes.end(), in.axis) - axes.begin();
  if (position == std::ssize(axes)) return give(node, in);
  if (!node.input(3).empty() && element_count(tensors_.shape(node.input(3))) != 0) {
    if (Refusal refusal = mend_size(node, 3, position, in.atoms)) return refusal;
    return give(node, in);
  }
  std::vector<float> scales = node.reals("scales");
  if (const std::string& input = node.input(node.inputs.size() > 2 ? 2 : 1); !input.empty())
    if (const std::optional<Tensor> value = tensors_.value_at_these_shapes(input)) scales = to_floats(*value);
  return position < std::ssize(scales) && scales[position] == 1 ? give(node, in) : "which resizes them";
}

Tracer::Refusal Tracer::follow_split(const OnnxNode& node, const Track& in) {
  if (axis_of(node.input(0), node.integer("axis", 0)) != in.axis) {
    for (const std::string& output : node.outputs) map_.tracks[output] = in;
    return std::nullopt;
  }
  std::vector<Atoms> pieces;
  std::int64_t first = 0;
  for (const std::string& output : node.outputs) {
    if (!tensors_.has(output)) return "which leaves an output out";
    const std::int64_t count = tensors_.shape(output)[in.axis];
    pieces.push_back((map_.tracks[output] = taken(in, counting(count, first))).atoms);
    mended_.emplace(1, std::ssize(pieces) - 1);
    first += count;
  }
  map_.mends.emplace_back([id = node.id, pieces, total = first](Model& model, const Survivors& survivors) {
    Ints sizes;
    std::int64_t kept = 0;
    for (const Atoms& piece : pieces) kept += sizes.emplace_back(survivors.count(piece));
    OnnxNode split = model.node(id);
    if (kept == total && split.input(1).empty()) return;
    split.attributes.erase("num_outputs");
    if (model.opset() < 13) {
      split.attributes["split"] = sizes;
    } else {
      split.inputs = {split.input(0),
                      model.add_constant(split.name + ".split", int64_tensor({std::ssize(sizes)}, sizes))};
    }
    model.update(std::move(split));
  });
  return std::nullopt;
}

Tracer::Refusal Tracer::follow_slice(const OnnxNode& node, const Track& in) {
  std::optional<Ints> axes = listed(node, "axes", 3);
  if (!axes) return "whose axes are not known";
  if (axes->empty())
    axes = counting(node.has("starts") ? std::ssize(node.integers("starts"))
                                       : element_count(tensors_.shape(node.input(1))));
  for (std::int64_t& axis : *axes) axis = axis_of(node.input(0), axis);
  const std::int64_t position = std::find(axes->begin(), axes->end(), in.axis) - axes->begin();
  if (position == std::ssize(*axes)) return give(node, in);

  const std::optional<Ints> starts = listed(node, "starts", 1), steps = listed(node, "steps", 4);
  if (!starts || !steps || !listed(node, "ends", 2)) return "whose bounds are not known";
  if (!steps->empty() && (*steps)[position] != 1) return "which steps over them";
  const std::int64_t count = std::ssize(in.atoms), size = tensors_.shape(node.output())[in.axis];
  const std::int64_t start = (*starts)[position];
  const std::int64_t first = std::clamp<std::int64_t>(start < 0 ? start + count : start, 0, count);
  const Atoms before = first_channels(in.atoms, first), until = first_channels(in.atoms, first + size);
  if (node.has("starts")) {
    map_.mends.push_back(attribute_mend(node, "starts", position, before));
    map_.mends.push_back(attribute_mend(node, "ends", position, until));
  } else {
    if (Refusal refusal = mend_size(node, 1, position, before)) return refusal;
    if (Refusal refusal = mend_size(node, 2, position, until)) return refusal;
  }
  return give(node, taken(in, counting(size, first)));
}

Tracer::Refusal Tracer::follow_pad(const OnnxNode& node, const Track& in) {
  const std::optional<Ints> pads = listed(node, "pads", 1);
  std::optional<Ints> axes = listed(node, "axes", 3);
  if (!pads || !axes) return "whose pads are not known";
  if (axes->empty()) axes = counting(rank(node.input(0)));
  for (std::int64_t& axis : *axes) axis = axis_of(node.input(0), axis);
  const std::int64_t position = std::find(axes->begin(), axes->end(), in.axis) - axes->begin();
  if (position == std::ssize(*axes) || pads->size() != 2 * axes->size())
    return tensors_.shape(node.output())[in.axis] == std::ssize(in.atoms) ? give(node, in)
                                                                          : "whose pads are not known";

  Track out = in;
  for (const bool is_end : {false, true}) {
    const std::int64_t place = position + (is_end ? std::ssize(*axes) : 0), count = (*pads)[place];
    if (count == 0) continue;
    if (count < 0 || node.text("mode", "constant") != "constant") return "which crops or repeats them";
    const Atoms added = ties_.add_channels(node, count);
    if (node.has("pads")) {
      map_.mends.push_back(attribute_mend(node, "pads", place, added));
    } else if (Refusal refusal = mend_size(node, 1, place, added)) {
      return refusal;
    }
    out.atoms.insert(is_end ? out.atoms.end() : out.atoms.begin(), added.begin(), added.end());
    out.spreads.insert(is_end ? out.spreads.end() : out.spreads.begin(), count, 0);
  }
  return give(node, out);
}

Tracer::Refusal Tracer::follow_gather(const OnnxNode& node, const Track& in) {
  const int axis = axis_of(node.input(0), node.integer("axis", 0));
  if (axis != in.axis) {
    Track out = in;
    if (axis < in.axis) out.axis += rank(node.input(1)) - 1;
    return give(node, out);
  }
  const std::optional<Tensor> indices = tensors_.constant(node.input(1));
  if (!indices || indices->rank() != 1) return "whose indices are not one constant list";
  Ints positions = to_ints(*indices);
  for (std::int64_t& position : positions) {
    if (position < 0) position += std::ssize(in.atoms);
    if (position < 0 || position >= std::ssize(in.atoms)) return "whose indices are out of range";
  }
  Track out = taken(in, positions);
  if (selecting_gathers_.contains(node.id)) {
    hold(in.atoms, Ties::Hold::Selected, fmt::format("{} selects among them", describe(node)));
    out.atoms = ties_.add_channels(node, std::ssize(positions));
    if (Refusal refusal = add_slot(node, 1, 0, out.atoms)) return refusal;
    return give(node, out);
  }
  channel_gathers_.push_back(&node);
  map_.mends.emplace_back([id = node.id, channels = in.atoms, positions, type = indices->type()](
                              Model& model, const Survivors& survivors) {
    Ints kept;
    for (const std::int64_t position : positions)
      if (survivors.stays[channels[position]])
        kept.push_back(survivors.count(std::span(channels).first(position)));
    model.set_constant_input(model.node(id), 1, int64_tensor({std::ssize(kept)}, kept).cast(type));
  });
  return give(node, out);
}

}  // namespace pumice::pruning
