#pragma once

#include <algorithm>
#include <vector>

namespace pumice {

/// For `for (x : reversed(list))`: clang 14 cannot parse libstdc++'s views.
template <class T>
std::vector<T> reversed(std::vector<T> list) {
  std::reverse(list.begin(), list.end());
  return list;
}

}  // namespace pumice
