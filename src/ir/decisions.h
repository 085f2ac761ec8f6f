// The rules by which the compiler decides. A check returns its reason, and the reason stays with the node.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "pumice/layer.h"

namespace pumice {

/// Define each one at namespace scope beside the code that applies it. That lists it in all_rules().
class Rule {
 public:
  /// `id` is stable. `summary` is the rule's entry in the manual.
  Rule(std::string_view id, std::string_view summary) noexcept;
  Rule(const Rule&) = delete;
  Rule& operator=(const Rule&) = delete;

  std::string_view id() const { return id_; }
  std::string_view summary() const { return summary_; }
  Decision applied(std::string why) const;
  Decision declined(std::string why, std::string fix = {}) const;

 private:
  std::string_view id_, summary_;
};

/// Sorted by id.
std::vector<const Rule*> all_rules();

void fields_of(Decision& decision, auto&& visit) {
  visit("rule", decision.rule);
  visit("applied", decision.applied);
  visit("why", decision.why);
  visit("fix", decision.fix);
  visit("cost_ms", decision.cost_ms);
  visit("extra_bytes", decision.extra_bytes);
}

}  // namespace pumice
