// The operators that plugins have registered, and calls of them that fail in Pumice's own way.
#pragma once

#include <memory>

#include "ir/ops.h"

namespace pumice {

/// By "domain:name". Null if there is none.
std::shared_ptr<const CustomOperator> find_custom_operator(const std::string& name);
/// If there is none, the error "missing-plugin" names `node`.
std::shared_ptr<const CustomOperator> require_custom_operator(const std::string& name,
                                                              const std::string& node);

/// Runs a plugin's own code. What that throws becomes the error "custom-operator".
void call_plugin(const std::string& name, const std::function<void()>& call);

/// The results' types, with the inputs' symbolic sizes wherever the operator passes them on.
std::vector<Type> infer_custom_types(const Custom& op, std::span<const Type> inputs,
                                     std::span<const Symbol> symbols);

}  // namespace pumice
