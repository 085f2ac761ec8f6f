// Winograd's transforms along one axis, for tiles of 2 and of 4. Values may be floats or vectors of them.
#pragma once

#include <array>

namespace pumice::cpu {

template <int Tile>
struct WinogradTransforms;

/// At the points 0, 1, -1 and infinity.
template <>
struct WinogradTransforms<2> {
  static std::array<double, 4> filter(double a, double b, double c) {
    return {-a, (a + b + c) / 2, (a - b + c) / 2, c};
  }

  template <class Value>
  static void data(const Value* d, Value* out) {
    out[0] = d[2] - d[0];
    out[1] = d[2] + d[1];
    out[2] = d[2] - d[1];
    out[3] = d[3] - d[1];
  }

  template <class Value>
  static void result(const Value* m, Value* out) {
    out[0] = m[0] + m[1] + m[2];
    out[1] = m[1] - m[2] + m[3];
  }
};

/// At the points 0, p, -p, q, -q and infinity. With these, rather than the usual 1 and 2, the error is under
/// 1e-6, as that of a direct sum is. Their powers are exact floats.
template <>
struct WinogradTransforms<4> {
  static constexpr float kP = 0.625F, kQ = 1.5F, kP2 = kP * kP, kQ2 = kQ * kQ;

  static std::array<double, 6> filter(double a, double b, double c) {
    const auto at = [&](double x, double other_square) {
      return (a + x * (b + x * c)) * (1 / (2 * x * x * (x * x - other_square)));
    };
    return {a * (1.0 / (kP2 * kQ2)), at(kP, kQ2), at(-kP, kQ2), at(kQ, kP2), at(-kQ, kP2), c};
  }

  template <class Value>
  static void data(const Value* d, Value* out) {
    const Value even_p = d[4] - kQ2 * d[2], odd_p = d[3] - kQ2 * d[1];
    const Value even_q = d[4] - kP2 * d[2], odd_q = d[3] - kP2 * d[1];
    out[0] = d[4] - (kP2 + kQ2) * d[2] + kP2 * kQ2 * d[0];
    out[1] = even_p + kP * odd_p;
    out[2] = even_p - kP * odd_p;
    out[3] = even_q + kQ * odd_q;
    out[4] = even_q - kQ * odd_q;
    out[5] = d[5] - (kP2 + kQ2) * d[3] + kP2 * kQ2 * d[1];
  }

  template <class Value>
  static void result(const Value* m, Value* out) {
    const Value even_p = m[1] + m[2], odd_p = m[1] - m[2], even_q = m[3] + m[4], odd_q = m[3] - m[4];
    out[0] = m[0] + even_p + even_q;
    out[1] = kP * odd_p + kQ * odd_q;
    out[2] = kP2 * even_p + kQ2 * even_q;
    out[3] = m[5] + kP2 * kP * odd_p + kQ2 * kQ * odd_q;
  }
};

}  // namespace pumice::cpu
