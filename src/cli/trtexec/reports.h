// What trtexec dumps into its log and exports as files, with the same keys.
#pragma once

#include "cli/trtexec/queries.h"

namespace pumice::trtexec {

/// Its nodes, joined by " + ".
std::string fused_name(const Layer& layer);

/// "x with dimensions 1x3x224x224 and type fp32".
std::string binding_text(const std::string& name, const Tensor& tensor);

/// Sparsity and placement, with the reasons that trtexec leaves out, and the layer information if it is asked
/// for.
void report_layers(const Engine& engine, const Arguments& arguments);
void report_outputs(const Engine& engine, const std::vector<Tensor>& inputs,
                    const std::vector<Tensor>& outputs, const Arguments& arguments);
void report_times(const Trace& trace, const Arguments& arguments);
/// `context` has run.
void report_profile(const Engine& engine, Context& context, const Arguments& arguments);

}  // namespace pumice::trtexec
