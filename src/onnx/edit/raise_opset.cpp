// Restating nodes in a later opset. Only the operators whose form or defaults changed need anything.
#include <algorithm>

#include "base/errors.h"
#include "onnx/edit/stored_model.h"
#include "onnx/edit/tensors.h"

namespace pumice::onnx::edit {
namespace {

constexpr std::int64_t kOldestRaisedOpset = 7, kNewestRaisedOpset = 19;
constexpr const char* kRaiseAdvice = "export the model with a later opset";

using StoredNodes = google::protobuf::RepeatedPtrField<proto::NodeProto>;

class OpsetRaiser {
 public:
  /// `tensors` is null for a function's body, whose names are its own.
  OpsetRaiser(Model& names, const Tensors* tensors, std::int64_t from, std::int64_t to)
      : names_(names), tensors_(tensors), from_(from), to_(to) {}

  void raise(StoredNodes& nodes) {
    for (proto::NodeProto& node : nodes)
      for (proto::AttributeProto& attribute : *node.mutable_attribute())
        if (attribute.has_g()) raise(*attribute.mutable_g()->mutable_node());
    for (proto::NodeProto& node : nodes) {
      stored_ = &node;
      node_ = read_node(node);
      if (node_.domain.empty()) raise_node();
      *before_.Add() = std::move(node);
      for (proto::NodeProto& later : after_) *before_.Add() = std::move(later);
      after_.Clear();
    }
    nodes.Swap(&before_);
    before_.Clear();
  }

 private:
  bool passes(std::int64_t opset) const { return from_ < opset && opset <= to_; }
  bool knows(const std::string& tensor) const { return tensors_ != nullptr && tensors_->has(tensor); }

  void raise_node() {
    const std::string op = node_.op_type;
    if (op == "BatchNormalization" && passes(9)) {
      if (node_.integer("spatial", 1) == 0) refuse_node("later opsets have no statistics for each element");
      drop("spatial");
    }
    if (op == "Scan" && passes(9)) refuse_node("later opsets scan without a batch axis");
    if ((op == "Upsample" || op == "Resize") && passes(11)) raise_old_resize();
    if (op == "Resize" && from_ >= 11 && passes(13)) raise_resize();
    if (op == "Slice" && passes(10)) {
      list_to_input("starts", 1);
      list_to_input("ends", 2);
      list_to_input("axes", 3);
    }
    if (op == "TopK" && passes(10)) to_input("k", 1, int64_tensor({1}, Ints{node_.integer("k", 1)}));
    if (op == "Clip" && passes(11)) {
      real_to_input("min", 1);
      real_to_input("max", 2);
    }
    if (op == "Pad" && passes(11)) {
      list_to_input("pads", 1);
      if (node_.real("value", 0) != 0) real_to_input("value", 2);
      drop("value");
    }
    if (op == "Scatter" && passes(11)) stored_->set_op_type("ScatterElements");
    if (op == "Dropout" && passes(12))
      to_input("ratio", 1, float_tensor({}, std::vector{node_.real("ratio", 0)}));
    if ((op == "Squeeze" || op == "Unsqueeze" || op == "ReduceSum") && passes(13)) list_to_input("axes", 1);
    if (op == "Split" && passes(13)) list_to_input("split", 1);
    if ((op == "Softmax" || op == "LogSoftmax" || op == "Hardmax") && passes(13)) raise_softmax();
    if (op == "RoiAlign" && passes(16)) set("coordinate_transformation_mode", "output_half_pixel");
    if (op.starts_with("Reduce") && op != "ReduceSum" && passes(18)) list_to_input("axes", 1);
    if (op == "Split" && passes(18) && (stored_->input_size() < 2 || stored_->input(1).empty()))
      set("num_outputs", std::int64_t{stored_->output_size()});
  }

  [[noreturn]] void refuse_node(std::string_view why) const {
    unsupported("opset-too-old",
                fmt::format("the model's opset has to go from {} to {}, but {} cannot: {}", from_, to_,
                            describe(node_), why),
                kRaiseAdvice);
  }

  void drop(const std::string& attribute) {
    auto& all = *stored_->mutable_attribute();
    const auto found =
        std::find_if(all.begin(), all.end(), [&](const auto& each) { return each.name() == attribute; });
    if (found == all.end()) return;
    if (!found->ref_attr_name().empty())
      refuse_node("one of its attributes comes from its function's caller");
    all.erase(found);
  }

  void set(const std::string& attribute, const AttributeValue& value) {
    drop(attribute);
    write_attribute(attribute, value, *stored_->add_attribute());
  }

  proto::NodeProto& add_to(StoredNodes& nodes, const std::string& suffix, const char* op_type,
                           const std::vector<std::string>& inputs) {
    proto::NodeProto& node = *nodes.Add();
    node.set_name(names_.new_name(node_.name + "_" + suffix));
    node.set_op_type(op_type);
    *node.mutable_input() = {inputs.begin(), inputs.end()};
    node.add_output(names_.new_name(node.name() + "_output"));
    return node;
  }

  void set_input(int index, const std::string& tensor) {
    while (stored_->input_size() <= index) stored_->add_input();
    stored_->set_input(index, tensor);
  }

  void to_input(const std::string& attribute, int index, const Tensor& value) {
    if (!node_.has(attribute)) return;
    drop(attribute);
    // A function has no initializers, so it is a node.
    proto::NodeProto& constant = add_to(before_, attribute, "Constant", {});
    proto::AttributeProto& held = *constant.add_attribute();
    held.set_name("value");
    held.set_type(proto::AttributeProto::TENSOR);
    write_tensor_type(value, *held.mutable_t());
    held.mutable_t()->set_raw_data(std::string(value.bytes().text()));
    set_input(index, constant.output(0));
  }

  void list_to_input(const std::string& attribute, int index) {
    const Ints list = node_.integers(attribute);
    to_input(attribute, index, int64_tensor({std::ssize(list)}, list));
  }

  void real_to_input(const std::string& attribute, int index) {
    const DataType type = knows(node_.input(0)) ? tensors_->type(node_.input(0)) : DataType::Float32;
    to_input(attribute, index, float_tensor({}, std::vector{node_.real(attribute, 0)}).cast(type));
  }

  /// Upsample, and Resize-10, which rounds up where it shrinks.
  void raise_old_resize() {
    std::vector<float> scales = node_.reals("scales");
    if (node_.has("scales")) {
      to_input("scales", 2, float_tensor({std::ssize(scales)}, scales));
    } else {
      set_input(2, node_.input(1));
      if (const auto known =
              knows(node_.input(1)) ? tensors_->value_at_these_shapes(node_.input(1)) : std::nullopt)
        scales = to_floats(*known);
    }
    set_input(1, "");
    stored_->set_op_type("Resize");
    set("coordinate_transformation_mode", "asymmetric");
    if (node_.text("mode", "nearest") != "nearest") return set("mode", "linear");
    const bool shrinks = std::any_of(scales.begin(), scales.end(), [](float scale) { return scale < 1; });
    if (shrinks && std::any_of(scales.begin(), scales.end(), [](float scale) { return scale > 1; }))
      refuse_node("it grows one axis and shrinks another, and later opsets round all axes alike");
    set("nearest_mode", shrinks ? "ceil" : "floor");
  }

  void raise_resize() {
    if (node_.text("coordinate_transformation_mode") == "tf_half_pixel_for_nn")
      refuse_node("later opsets have no tf_half_pixel_for_nn");
    if (!node_.input(3).empty()) set_input(2, "");
  }

  /// It used to take all the axes from `axis` on as one.
  void raise_softmax() {
    const std::string x = node_.input(0);
    const std::int64_t axis = node_.integer("axis", 1);
    if (axis == -1 || (knows(x) && axis + 1 == std::ssize(tensors_->shape(x)))) return set("axis", axis);
    const std::string shape = add_to(before_, "shape", "Shape", {x}).output(0);
    proto::NodeProto& rows = add_to(before_, "rows", "Flatten", {x});
    write_attribute("axis", axis, *rows.add_attribute());
    set_input(0, rows.output(0));
    set("axis", std::int64_t{1});
    stored_->set_name(node_.name);
    stored_->set_output(0, names_.new_name(node_.output() + "_rows"));
    add_to(after_, "reshape", "Reshape", {stored_->output(0), shape}).set_output(0, node_.output());
  }

  Model& names_;
  const Tensors* tensors_;
  std::int64_t from_, to_;
  /// The node in hand, and as it was read.
  proto::NodeProto* stored_ = nullptr;
  Node node_;
  StoredNodes before_, after_;
};

/// It gives the version that the standard domain had, or 0.
std::int64_t set_standard_opset(google::protobuf::RepeatedPtrField<proto::OperatorSetIdProto>& imports,
                                std::int64_t opset) {
  std::int64_t old = 0;
  for (proto::OperatorSetIdProto& entry : imports) {
    if (!entry.domain().empty() && entry.domain() != "ai.onnx") continue;
    old = entry.version();
    entry.set_version(std::max(old, opset));
  }
  return old;
}

void raise_format(proto::ModelProto& model, std::int64_t opset) {
  if (model.ir_version() < 4) {
    // These were listed only because they had to be. From now on that would make them inputs with defaults.
    std::set<std::string> weights;
    for (const proto::TensorProto& tensor : model.graph().initializer()) weights.insert(tensor.name());
    auto& inputs = *model.mutable_graph()->mutable_input();
    inputs.erase(std::remove_if(inputs.begin(), inputs.end(),
                                [&](const auto& input) { return weights.contains(input.name()); }),
                 inputs.end());
  }
  const std::int64_t needed = opset <= 14 ? 7 : opset <= 18 ? 8 : 9;
  model.set_ir_version(std::max<std::int64_t>(model.ir_version(), needed));
}

}  // namespace

void Model::raise_opset(std::int64_t opset, const BuildOptions& shapes) {
  ensure(opset >= 13 && opset <= kNewestRaisedOpset, "an opset can be raised only to 13 to 19");
  const std::int64_t from = this->opset();
  if (from >= opset) return;
  if (from < kOldestRaisedOpset)
    unsupported("opset-too-old",
                fmt::format("the model's opset is {}; it has to be {}, and only {} or later can be raised",
                            from, opset, kOldestRaisedOpset),
                std::string(kRaiseAdvice) + ", or convert it with onnx.version_converter");
  const Tensors tensors(*this, shapes);
  const auto stored = std::make_shared<StoredModel>(ModelWriter::write(*this));
  for_each_node(stored->proto, [&](proto::NodeProto& node) {
    names_.insert(node.name());
    names_.insert(node.output().begin(), node.output().end());
  });
  set_standard_opset(*stored->proto.mutable_opset_import(), opset);
  OpsetRaiser(*this, &tensors, from, opset).raise(*stored->proto.mutable_graph()->mutable_node());
  for (proto::FunctionProto& function : *stored->proto.mutable_functions()) {
    const std::int64_t own = set_standard_opset(*function.mutable_opset_import(), opset);
    OpsetRaiser(*this, nullptr, own != 0 ? own : from, opset).raise(*function.mutable_node());
  }
  raise_format(stored->proto, opset);
  load(stored);
}

}  // namespace pumice::onnx::edit
