// The algebra of Dims.
#include "ir/dim.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/errors.h"
#include "ir/dim_terms.h"

namespace pumice {
namespace {

using Polynomial = std::vector<DimMonomial>;
using DimFactors = std::vector<DimFactor>;

[[noreturn]] void size_overflow(std::int64_t a, char operation, std::int64_t b) {
  bad_input("size-overflow", fmt::format("a size overflows 64 bits: {} {} {}", a, operation, b),
            "check the shapes in the model and those given for its inputs");
}

std::int64_t checked_sum(std::int64_t a, std::int64_t b) {
  std::int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) size_overflow(a, '+', b);
  return sum;
}

std::int64_t checked_product(std::int64_t a, std::int64_t b) {
  std::int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result)) size_overflow(a, '*', b);
  return result;
}

/// For a positive divisor.
std::int64_t floor_quotient(std::int64_t a, std::int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }

template <class T>
int three_way(T a, T b) {
  return static_cast<int>(a > b) - static_cast<int>(a < b);
}

int compare_reals(const std::vector<RealSize::Step>& x, const std::vector<RealSize::Step>& y) {
  if (x.size() != y.size()) return three_way(x.size(), y.size());
  for (std::size_t i = 0; i < x.size(); ++i) {
    if (x[i].operation != y[i].operation) return three_way(x[i].operation, y[i].operation);
    if (x[i].type != y[i].type) return three_way(x[i].type, y[i].type);
    if (x[i].number != y[i].number) return three_way(x[i].number, y[i].number);
    if (const int order = Dim::Terms::compare(x[i].size, y[i].size)) return order;
  }
  return 0;
}

int compare_factor(const DimFactor& x, const DimFactor& y) {
  if (x.kind != y.kind) return three_way(x.kind, y.kind);
  if (x.kind == DimFactor::Kind::Symbol) return three_way(x.symbol, y.symbol);
  if (x.kind == DimFactor::Kind::Floor) return compare_reals(x.real->steps(), y.real->steps());
  const int first = Dim::Terms::compare(x.a, y.a);
  return first != 0 ? first : Dim::Terms::compare(x.b, y.b);
}

bool factor_less(const DimFactor& x, const DimFactor& y) { return compare_factor(x, y) < 0; }

/// Graded lexicographic, which multiplication preserves; long division relies on that.
int compare_factors(const DimFactors& x, const DimFactors& y) {
  if (x.size() != y.size()) return three_way(y.size(), x.size());
  for (std::size_t i = 0; i < x.size(); ++i)
    if (const int order = compare_factor(x[i], y[i])) return order;
  return 0;
}

Dim dim_of_factor(DimFactor factor) { return Dim::Terms::collect({{1, {std::move(factor)}}}); }

std::optional<Dim> divide_exactly(Dim dividend, const Dim& divisor) {
  const DimMonomial leading = Dim::Terms::expand(divisor).front();
  Dim quotient;
  while (dividend != 0) {
    const DimMonomial top = Dim::Terms::expand(dividend).front();
    if (top.coefficient % leading.coefficient != 0 ||
        !std::includes(top.factors.begin(), top.factors.end(), leading.factors.begin(), leading.factors.end(),
                       factor_less))
      return std::nullopt;
    DimMonomial step{top.coefficient / leading.coefficient, {}};
    std::set_difference(top.factors.begin(), top.factors.end(), leading.factors.begin(),
                        leading.factors.end(), std::back_inserter(step.factors), factor_less);
    const Dim part = Dim::Terms::collect({step});
    quotient = quotient + part;
    dividend = dividend - part * divisor;
  }
  return quotient;
}

bool is_lone_quotient(const DimMonomial& monomial) {
  return monomial.coefficient == 1 && monomial.factors.size() == 1 &&
         monomial.factors[0].kind == DimFactor::Kind::Quotient && monomial.factors[0].b.is_static();
}

/// For a divisor above 1.
Dim divide_by_number(const Dim& dividend, std::int64_t divisor) {
  Polynomial whole, rest;
  std::int64_t remainder = 0, common = divisor;
  for (DimMonomial& monomial : Dim::Terms::expand(dividend)) {
    if (monomial.factors.empty()) {
      whole.push_back({floor_quotient(monomial.coefficient, divisor), {}});
      remainder = monomial.coefficient % divisor + (monomial.coefficient % divisor < 0 ? divisor : 0);
    } else if (monomial.coefficient % divisor == 0) {
      whole.push_back({monomial.coefficient / divisor, std::move(monomial.factors)});
    } else {
      common = std::gcd(common, monomial.coefficient % divisor);
      rest.push_back(std::move(monomial));
    }
  }
  Dim outside = Dim::Terms::collect(whole);
  if (rest.empty()) return outside;

  // (g x + r) / (g d) = (x + r / g) / d
  for (DimMonomial& monomial : rest) monomial.coefficient /= common;
  const Dim inside = Dim::Terms::collect(rest) + remainder / common;
  const Dim reduced = divisor / common;

  // (x / p + y) / d = (x + p y) / (p d), which keeps a stack of strided layers to one quotient.
  const auto nested = std::find_if(rest.begin(), rest.end(), is_lone_quotient);
  if (nested != rest.end()) {
    const DimFactor& inner = nested->factors[0];
    return outside + floor_div(inner.a + inner.b * (inside - dim_of_factor(inner)), inner.b * reduced);
  }
  return outside + dim_of_factor({.kind = DimFactor::Kind::Quotient, .a = inside, .b = reduced});
}

/// Without its constant, and the constant.
std::pair<Dim, std::int64_t> split_constant(const Dim& dim) {
  Polynomial sum = Dim::Terms::expand(dim);
  std::int64_t constant = 0;
  if (!sum.empty() && sum.back().factors.empty()) {
    constant = sum.back().coefficient;
    sum.pop_back();
  }
  return {Dim::Terms::collect(std::move(sum)), constant};
}

Dim extreme_dim(DimFactor::Kind kind, const Dim& a, const Dim& b) {
  const auto [a_varying, a_constant] = split_constant(a);
  const auto [b_varying, b_constant] = split_constant(b);
  if (a_varying == b_varying) return (a_constant < b_constant) == (kind == DimFactor::Kind::Min) ? a : b;
  const bool in_order = Dim::Terms::compare(a, b) < 0;
  return dim_of_factor({.kind = kind, .a = in_order ? a : b, .b = in_order ? b : a});
}

}  // namespace

Polynomial Dim::Terms::expand(const Dim& dim) {
  Polynomial sum = dim.terms_ ? dim.terms_->monomials : Polynomial{};
  if (dim.constant_ != 0) sum.push_back({dim.constant_, {}});
  return sum;
}

Dim Dim::Terms::collect(Polynomial sum) {
  std::sort(sum.begin(), sum.end(), [](const DimMonomial& x, const DimMonomial& y) {
    return compare_factors(x.factors, y.factors) < 0;
  });
  Dim dim;
  Polynomial merged;
  for (DimMonomial& monomial : sum) {
    if (monomial.factors.empty()) {
      dim.constant_ = checked_sum(dim.constant_, monomial.coefficient);
    } else if (!merged.empty() && compare_factors(merged.back().factors, monomial.factors) == 0) {
      merged.back().coefficient = checked_sum(merged.back().coefficient, monomial.coefficient);
    } else {
      merged.push_back(std::move(monomial));
    }
  }
  std::erase_if(merged, [](const DimMonomial& monomial) { return monomial.coefficient == 0; });
  if (!merged.empty()) dim.terms_ = std::make_shared<const Terms>(Terms{std::move(merged)});
  return dim;
}

int Dim::Terms::compare(const Dim& a, const Dim& b) {
  if (a.terms_ != b.terms_) {
    if (!a.terms_ || !b.terms_) return a.terms_ ? -1 : 1;
    const Polynomial &x = a.terms_->monomials, &y = b.terms_->monomials;
    if (x.size() != y.size()) return three_way(x.size(), y.size());
    for (std::size_t i = 0; i < x.size(); ++i) {
      if (const int order = compare_factors(x[i].factors, y[i].factors)) return order;
      if (x[i].coefficient != y[i].coefficient) return three_way(x[i].coefficient, y[i].coefficient);
    }
  }
  return three_way(a.constant_, b.constant_);
}

Dim Dim::symbol(int index) { return dim_of_factor({.symbol = index}); }

std::int64_t Dim::value() const {
  ensure(is_static(), "a size that depends on a symbol was read as a number");
  return constant_;
}

std::optional<int> Dim::as_symbol() const {
  if (!terms_ || constant_ != 0 || terms_->monomials.size() != 1) return std::nullopt;
  const DimMonomial& only = terms_->monomials[0];
  if (only.coefficient != 1 || only.factors.size() != 1 || only.factors[0].kind != DimFactor::Kind::Symbol)
    return std::nullopt;
  return only.factors[0].symbol;
}

bool Dim::is_multiple_of(std::int64_t divisor) const {
  if (divisor == 0) return *this == 0;
  if (constant_ % divisor != 0) return false;
  return !terms_ ||
         std::all_of(terms_->monomials.begin(), terms_->monomials.end(),
                     [&](const DimMonomial& monomial) { return monomial.coefficient % divisor == 0; });
}

Dim operator+(const Dim& a, const Dim& b) {
  if (a.is_static() || b.is_static()) {
    Dim sum = a.is_static() ? b : a;
    sum.constant_ = checked_sum(a.constant_, b.constant_);
    return sum;
  }
  Polynomial sum = Dim::Terms::expand(a);
  for (DimMonomial& monomial : Dim::Terms::expand(b)) sum.push_back(std::move(monomial));
  return Dim::Terms::collect(std::move(sum));
}

Dim operator-(const Dim& a, const Dim& b) { return a + b * -1; }

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_static() && b.is_static()) return checked_product(a.constant_, b.constant_);
  const Polynomial right = Dim::Terms::expand(b);
  Polynomial sum;
  for (const DimMonomial& x : Dim::Terms::expand(a)) {
    for (const DimMonomial& y : right) {
      DimMonomial both{checked_product(x.coefficient, y.coefficient), {}};
      std::merge(x.factors.begin(), x.factors.end(), y.factors.begin(), y.factors.end(),
                 std::back_inserter(both.factors), factor_less);
      sum.push_back(std::move(both));
    }
  }
  return Dim::Terms::collect(std::move(sum));
}

Dim floor_div(const Dim& a, const Dim& b) {
  if (!b.is_static()) {
    if (std::optional<Dim> exact = divide_exactly(a, b)) return *exact;
    return dim_of_factor({.kind = DimFactor::Kind::Quotient, .a = a, .b = b});
  }
  // As for the integers of an expression.
  if (b.constant_ == 0) return 0;
  if (b.constant_ < 0) return floor_div(a * -1, b * -1);
  if (b.constant_ == 1) return a;
  return a.is_static() ? floor_quotient(a.constant_, b.constant_) : divide_by_number(a, b.constant_);
}

Dim floor_size(const RealSize& real) {
  if (const std::optional<double> number = real.number())
    return static_cast<std::int64_t>(
        std::fmin(std::fmax(std::floor(*number), -kLargestFloor), kLargestFloor));
  return dim_of_factor({.kind = DimFactor::Kind::Floor, .real = std::make_shared<const RealSize>(real)});
}

Dim min(const Dim& a, const Dim& b) { return extreme_dim(DimFactor::Kind::Min, a, b); }
Dim max(const Dim& a, const Dim& b) { return extreme_dim(DimFactor::Kind::Max, a, b); }
bool operator==(const Dim& a, const Dim& b) { return Dim::Terms::compare(a, b) == 0; }

bool never_equal(const Dim& a, const Dim& b) {
  if (a == b) return false;
  return (a.is_static() && b.is_static()) || (a - b).is_static();
}

Dim ceil_div(const Dim& a, const Dim& b) { return floor_div(a + b - 1, b); }

Shape to_shape(std::span<const std::int64_t> sizes) { return {sizes.begin(), sizes.end()}; }

bool is_static(const Shape& shape) {
  return std::all_of(shape.begin(), shape.end(), [](const Dim& size) { return size.is_static(); });
}

Ints static_sizes(const Shape& shape) {
  Ints sizes;
  for (const Dim& size : shape) sizes.push_back(size.value());
  return sizes;
}

Dim product(std::span<const Dim> sizes) {
  Dim result = 1;
  for (const Dim& size : sizes) result = result * size;
  return result;
}

bool depends_on_data(const Dim& size, std::span<const Symbol> symbols) {
  std::vector<int> used;
  size.list_symbols(used);
  return std::ranges::any_of(used, [&](int symbol) { return symbols[symbol].from_data; });
}

}  // namespace pumice
