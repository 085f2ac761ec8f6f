#include "targets/cpu/kernels/post_ops.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>

namespace pumice::cpu {
namespace {

using onednn::PostOp;

class PostOpMatcher {
 public:
  PostOpMatcher(const KernelBuilder& k, const Expr& epilogue) : k_(k), terms_(epilogue.terms) {}

  /// From the result back to the accumulator, which must be one chain.
  PostOps match() const {
    PostOps found;
    for (int index = static_cast<int>(terms_.size()) - 1;
         index >= 0 && terms_[index].op != ScalarOp::Accumulator;) {
      const Term& term = terms_[index];
      const std::optional<PostOp> op =
          term.type == DataType::Float32 ? match_term(term, index) : std::nullopt;
      if (!op) return {{}, fmt::format("oneDNN has no post-op for this {}", name_of(term.op))};
      if (!prepend(*op, found.ops))
        return {{}, fmt::format("it would need the post-op for {} twice", name_of(term.op))};
    }
    return found;
  }

 private:
  static constexpr float kUnbounded = std::numeric_limits<float>::infinity();

  /// oneDNN 2 gives all post-ops of one kind the first one's parameters, so each kind may appear only once.
  static bool prepend(const PostOp& op, std::vector<PostOp>& ops) {
    if (std::none_of(ops.begin(), ops.end(), [&](const PostOp& later) { return later.kind == op.kind; })) {
      ops.insert(ops.begin(), op);
      return true;
    }
    PostOp& next = ops.front();
    const bool completes_clip = op.kind == PostOp::Kind::Clip && op.beta == kUnbounded &&
                                next.alpha == -kUnbounded && op.alpha <= next.beta;
    const bool completes_linear = op.kind == PostOp::Kind::Linear && op.beta == 0 && next.alpha == 1;
    if (next.kind != op.kind || !(completes_clip || completes_linear)) return false;
    next.alpha = op.alpha;
    return true;
  }

  /// Sets `next` to the argument through which the chain goes on.
  std::optional<PostOp> match_term(const Term& term, int& next) const {
    if (term.args.size() == 1) {
      next = term.args[0];
      return activation(term.op);
    }
    if (term.args.size() != 2) return std::nullopt;
    const bool commutes = term.op != ScalarOp::Sub && term.op != ScalarOp::LeakyRelu;
    for (int side = 0; side < (commutes ? 2 : 1); ++side) {
      next = term.args[side];
      const Term& other = terms_[term.args[1 - side]];
      if (const std::optional<float> number = finite_number(other)) return with_number(term.op, *number);
      if (term.op == ScalarOp::Add && terms_[next].op == ScalarOp::Accumulator && lies_in_output(other))
        return PostOp{PostOp::Kind::Sum};
    }
    return std::nullopt;
  }

  static std::optional<PostOp> activation(ScalarOp op) {
    switch (op) {
      case ScalarOp::Relu: return PostOp{PostOp::Kind::Relu};
      case ScalarOp::Sigmoid: return PostOp{PostOp::Kind::Sigmoid};
      case ScalarOp::Tanh: return PostOp{PostOp::Kind::Tanh};
      case ScalarOp::Silu: return PostOp{PostOp::Kind::Silu, 1};
      case ScalarOp::Gelu: return PostOp{PostOp::Kind::Gelu};
      case ScalarOp::GeluTanh: return PostOp{PostOp::Kind::GeluTanh};
      case ScalarOp::HardSwish: return PostOp{PostOp::Kind::HardSwish};
      default: return std::nullopt;
    }
  }

  static std::optional<PostOp> with_number(ScalarOp op, float number) {
    switch (op) {
      case ScalarOp::Add: return PostOp{PostOp::Kind::Linear, 1, number};
      case ScalarOp::Sub: return PostOp{PostOp::Kind::Linear, 1, -number};
      case ScalarOp::Mul: return PostOp{PostOp::Kind::Linear, number, 0};
      case ScalarOp::Max: return PostOp{PostOp::Kind::Clip, number, kUnbounded};
      case ScalarOp::Min: return PostOp{PostOp::Kind::Clip, -kUnbounded, number};
      case ScalarOp::LeakyRelu: return PostOp{PostOp::Kind::Relu, number};
      default: return std::nullopt;
    }
  }

  std::optional<float> finite_number(const Term& term) const {
    float number = kUnbounded;
    if (term.op == ScalarOp::Constant) number = static_cast<float>(term.real);
    if (const Tensor* constant = term.op == ScalarOp::Operand ? k_.constant_input(term.index) : nullptr)
      if (constant->count() == 1)
        number = to_floats(decode(*constant, k_.graph().type(k_.node().inputs[term.index])))[0];
    return std::abs(number) < kUnbounded ? std::optional(number) : std::nullopt;
  }

  bool lies_in_output(const Term& term) const {
    if (term.op != ScalarOp::Operand) return false;
    const View& operand = k_.site().inputs[term.index];
    return operand.starts_with(k_.output()) && operand.holds(DataType::Float32);
  }

  const KernelBuilder& k_;
  const std::vector<Term>& terms_;
};

}  // namespace

PostOps to_post_ops(const KernelBuilder& k, const Expr& epilogue) {
  return PostOpMatcher(k, epilogue).match();
}

bool output_holds_operand(const KernelBuilder& k) {
  const std::vector<View>& inputs = k.site().inputs;
  return std::any_of(inputs.begin() + kFirstEpilogueInput, inputs.end(),
                     [&](const View& operand) { return operand.starts_with(k.output()); });
}

}  // namespace pumice::cpu
