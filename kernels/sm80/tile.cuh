// Rows of a tensor of any layout and type, brought through registers into shared memory for tensor cores.
#pragma once

#include "generic/scalar_math.cuh"
#include "ptx/mma_sync.cuh"

namespace sm80 {

// Neighbouring threads take neighbouring vectors of a row or, with DownFirst, the same vector of neighbouring
// rows: whichever are neighbours in memory.
template <class Element, int Rows, int Columns, int Threads, bool DownFirst = false>
struct Tile {
  static constexpr int kLanes = 16 / sizeof(Element), kVectors = Columns / kLanes;
  // The padding puts eight rows of one column in different banks.
  static constexpr int kPitch = Columns * sizeof(Element) + 16, kBytes = Rows * kPitch;
  static constexpr int kHeld = Rows * kVectors / Threads;

  char* memory;
  Packed<Element, kLanes> held[kHeld];

  DEVICE static int row_of(int i) {
    return DownFirst ? (i * Threads + threadIdx.x) % Rows : (i * Threads + threadIdx.x) / kVectors;
  }
  DEVICE static int column_of(int i) {
    return (DownFirst ? (i * Threads + threadIdx.x) / Rows : (i * Threads + threadIdx.x) % kVectors) * kLanes;
  }

  // read(row, column, count) gives a Packed, with zeros from `count` on.
  DEVICE void fetch(int rows, int columns, auto&& read) {
#pragma unroll
    for (int i = 0; i < kHeld; ++i)
      held[i] = read(row_of(i), column_of(i), row_of(i) < rows ? columns - column_of(i) : 0);
  }
  DEVICE void share() const {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) held[i].store(at(row_of(i), column_of(i)));
  }

  DEVICE Element* at(int row, int column) const {
    return reinterpret_cast<Element*>(memory + row * kPitch) + column;
  }
  DEVICE u32 address(int row, int vector) const { return shared_address(at(row, vector * kLanes)); }

  // 16 rows and 32 bytes, as operand A.
  DEVICE void load_a(u32 (&a)[4], int row, int step) const {
    load_matrices(a, address(row + threadIdx.x % 16, 2 * step + threadIdx.x % 32 / 16));
  }
  // The same as operand B of two products: b[0], b[1] for the first 8 rows, and b[2], b[3] for the rest.
  DEVICE void load_b(u32 (&b)[4], int row, int step) const {
    load_matrices(b,
                  address(row + threadIdx.x % 8 + threadIdx.x % 32 / 16 * 8, 2 * step + threadIdx.x / 8 % 2));
  }
  // The same where the reduction runs down the rows.
  DEVICE void load_b_transposed(u32 (&b)[4], int column, int step) const {
    load_transposed(b, address(16 * step + threadIdx.x % 16, column / kLanes + threadIdx.x % 32 / 16));
  }
};

}  // namespace sm80
