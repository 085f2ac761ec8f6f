// Sizes that may depend on an engine's run-time shapes.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/numbers.h"

namespace pumice {

class Record;

/// A size that is known only when the engine runs.
struct Symbol {
  std::string name;
  std::int64_t min = 1, opt = 1, max = 1;
  /// Not read off an input's shape, but set by the first node whose output has it as a whole dimension.
  bool from_data = false;

  void fields(auto&& visit) {
    visit("name", name);
    visit("min", min);
    visit("opt", opt);
    visit("max", max);
    visit("from_data", from_data);
  }
};

/// An integer, or a polynomial in symbols and in quotients, minima and maxima of other Dims. It is kept in
/// a canonical form, so that `==` sees that (2n + 2) / 2 is n + 1. `!=` means only "not known to be equal".
class Dim {
 public:
  Dim(std::int64_t value = 0) : constant_(value) {}  // NOLINT(google-explicit-constructor)
  /// Symbols are numbered by their place in Graph::symbols.
  static Dim symbol(int index);

  bool is_static() const { return !terms_; }
  /// It must be static.
  std::int64_t value() const;
  /// The symbol's index, if this is just one symbol.
  std::optional<int> as_symbol() const;
  /// Whether it is a multiple of `divisor` for all values of the symbols.
  bool is_multiple_of(std::int64_t divisor) const;
  /// Appends the index of each symbol that it depends on, perhaps more than once.
  void list_symbols(std::vector<int>& indices) const;

  std::int64_t evaluate(std::span<const std::int64_t> symbol_values) const;
  std::int64_t optimum(std::span<const Symbol> symbols) const;
  // Sound over the symbols' ranges, though not always tight.
  std::int64_t lower_bound(std::span<const Symbol> symbols) const;
  std::int64_t upper_bound(std::span<const Symbol> symbols) const;

  /// A C expression, which may call floor_div, min and max.
  std::string text(const std::function<std::string(int)>& symbol_name) const;
  std::string text(std::span<const Symbol> symbols) const;

  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator-(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);
  friend Dim floor_div(const Dim& a, const Dim& b);
  friend Dim min(const Dim& a, const Dim& b);
  friend Dim max(const Dim& a, const Dim& b);
  friend bool operator==(const Dim& a, const Dim& b);

  Record to_record() const;
  static Dim from_record(const Record& record);

  struct Terms;

 private:
  std::int64_t constant_;
  std::shared_ptr<const Terms> terms_;
};

/// Whether they differ for all values of the symbols.
bool never_equal(const Dim& a, const Dim& b);
/// `b` must be positive.
Dim ceil_div(const Dim& a, const Dim& b);

using Shape = std::vector<Dim>;

Shape to_shape(std::span<const std::int64_t> sizes);
bool is_static(const Shape& shape);
/// It must be static.
Ints static_sizes(const Shape& shape);
Ints evaluate(const Shape& shape, std::span<const std::int64_t> symbol_values);
Dim product(std::span<const Dim> sizes);
/// "batch x 3 x 224 x 224" where there are symbols, and "1x3x224x224" where there are none.
std::string shape_text(const Shape& shape, std::span<const Symbol> symbols);

bool depends_on_data(const Dim& size, std::span<const Symbol> symbols);

}  // namespace pumice
