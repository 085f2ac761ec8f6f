#pragma once

#include <string>

#include "base/record_fields.h"
#include "ir/ops.h"

namespace pumice {

/// Calls `visit` for each number, string, Dim and Subgraph in a structure that lists its fields.
template <class Field, class Visit>
void for_each_leaf(const Field& field, const Visit& visit) {
  if constexpr (!std::is_class_v<Field> || std::is_same_v<Field, std::string> || std::is_same_v<Field, Dim> ||
                std::is_same_v<Field, Subgraph>) {
    visit(field);
  } else if constexpr (detail::kIs<Field, std::vector>) {
    for (const auto& item : field) for_each_leaf(item, visit);
  } else if constexpr (detail::kIs<Field, std::map>) {
    for (const auto& [key, item] : field) {
      for_each_leaf(key, visit);
      for_each_leaf(item, visit);
    }
  } else if constexpr (detail::kIs<Field, std::optional>) {
    if (field) for_each_leaf(*field, visit);
  } else {
    detail::visit_fields(const_cast<Field&>(field),
                         [&](std::string_view /*key*/, const auto& inner) { for_each_leaf(inner, visit); });
  }
}

}  // namespace pumice
