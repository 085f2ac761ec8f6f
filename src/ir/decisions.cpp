#include "ir/decisions.h"

#include <algorithm>

namespace pumice {
namespace {

std::vector<const Rule*>& rule_registry() {
  static std::vector<const Rule*> rules;
  return rules;
}

}  // namespace

Rule::Rule(std::string_view id, std::string_view summary) noexcept : id_(id), summary_(summary) {
  rule_registry().push_back(this);
}

Decision Rule::applied(std::string why) const {
  return {.rule = std::string(id_), .applied = true, .why = std::move(why)};
}

Decision Rule::declined(std::string why, std::string fix) const {
  return {.rule = std::string(id_), .applied = false, .why = std::move(why), .fix = std::move(fix)};
}

std::vector<const Rule*> all_rules() {
  std::vector<const Rule*> rules = rule_registry();
  std::sort(rules.begin(), rules.end(), [](const Rule* a, const Rule* b) { return a->id() < b->id(); });
  return rules;
}

}  // namespace pumice
