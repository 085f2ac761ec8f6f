// A classifier's best classes.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "pumice/tensor.h"

namespace pumice::report {

/// One for each line. Of a table with tabs, the last column.
std::vector<std::string> parse_labels(std::string_view text, const std::string& path);

/// The `top` classes of each sample, with their probabilities. Scores that are not probabilities are taken
/// as logits. One label too many at the start is a heading. `samples` name the samples, where there is one
/// each.
std::string top_classes_text(const Tensor& scores, const std::vector<std::string>& labels, int top,
                             const std::vector<std::string>& samples);

}  // namespace pumice::report
