// Checks a caller's tensors against what an engine takes.
#pragma once

#include <span>
#include <string>

#include "engine/plan.h"
#include "pumice/engine.h"

namespace pumice {

/// Checks the count, the types and the shapes, and gives each symbol's value.
Ints bind_inputs(const Plan& plan, std::span<const Tensor> inputs);

/// The same for buffers, and for shapes alone.
Ints bind_inputs(const Plan& plan, std::span<const Buffer> inputs);
Ints bind_shapes(const Plan& plan, std::span<const Ints> shapes);
/// Whether bind_shapes() would.
bool takes_shapes(const Plan& plan, std::span<const Ints> shapes);

/// The error "shape-from-data" if only a run can tell.
std::vector<Ints> output_shapes(const Plan& plan, const Ints& symbol_values);
/// Checks the count, the types and the shapes of a caller's output buffers, and that no buffer is null.
void check_buffers(const Plan& plan, std::span<const Buffer> inputs, std::span<const Buffer> outputs,
                   const Ints& symbol_values);
std::size_t bytes_of(const Buffer& buffer);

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
