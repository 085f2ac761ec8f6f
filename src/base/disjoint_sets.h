#pragma once

#include <algorithm>
#include <vector>

namespace pumice {

/// Sets of the numbers from 0 up, which can be united. Each starts as a set of its own.
class DisjointSets {
 public:
  explicit DisjointSets(std::size_t count = 0) {
    while (parents_.size() < count) add();
  }

  int size() const { return static_cast<int>(parents_.size()); }
  /// Adds the next number, and gives it.
  int add() { return parents_.emplace_back(size()); }

  /// The lowest number in the member's set.
  int root(int member) {
    while (parents_[member] != member) member = parents_[member] = parents_[parents_[member]];
    return member;
  }

  /// Gives whether they were in different sets.
  bool unite(int a, int b) {
    a = root(a);
    b = root(b);
    parents_[std::max(a, b)] = std::min(a, b);
    return a != b;
  }

 private:
  std::vector<int> parents_;
};

}  // namespace pumice
