// float(not a) -> 1 - float(a), and float(a and b) -> float(a) * float(b). The DLA holds no truth values, and
// takes a comparison only if its result is cast at once.
#include "dla_prepare/rewrites.h"

namespace pumice::prepare {
namespace {

Outcome logic_as_arithmetic(Preparation& p, const EditNode& cast) {
  const EditNode* logic = p.model.producer(cast.input(0));
  if (!cast.is("Cast") || !p.is_image(cast.output()) || logic == nullptr ||
      !is_one_of(*logic, {"Not", "And"}))
    return std::nullopt;
  Replacement r(p, cast);
  const auto as_float = [&](std::size_t input) {
    return r.add("Cast", {logic->input(input)}, cast.attributes);
  };
  r.finish(logic->is("Not") ? r.plus(r.times(as_float(0), -1), 1) : r.add("Mul", {as_float(0), as_float(1)}));
  return describe(*logic) + " becomes arithmetic on floats";
}

}  // namespace

const DlaRewrite kLogicAsArithmetic{
    {"prepare-logic", "A Not or an And whose result is cast to a float becomes arithmetic on floats."},
    logic_as_arithmetic};

}  // namespace pumice::prepare
