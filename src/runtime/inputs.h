// Checks a caller's tensors against what an engine takes.
#pragma once

#include <span>
#include <string>

#include "engine/plan.h"
#include "pumice/engine.h"

namespace pumice {

/// Checks the count, the types and the shapes, and gives each symbol's value.
Ints bind_inputs(const Plan& plan, std::span<const Tensor> inputs);

/// In the plan's order. `specialised` are the values that the engine was built for, which need not be given.
std::vector<Tensor> order_inputs(const Plan& plan, const NamedTensors& specialised,
                                 const NamedTensors& given);

/// If the engine was built for one value of this input, `given` must be it.
void check_specialised_value(const NamedTensors& specialised, const std::string& name, const Tensor& given);

// The same errors, for callers that can tell before there is an engine.
void check_input_type(const std::string& name, DataType expected, DataType given);
[[noreturn]] void wrong_input_shape(const std::string& name, const std::string& expected, const Ints& given);
[[noreturn]] void unknown_input(const std::string& name, std::span<const std::string> known);

}  // namespace pumice
