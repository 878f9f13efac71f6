// What the CPU kernels share: matrices, their product, activations and the cross-entropy.
//
// GCC's and Clang's vector extensions give AVX-512, AVX2 and NEON from this one text.

#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <vector>

// Only when a short loop is written out can its values stay in registers.
#define UNROLLED _Pragma("GCC unroll 8")

namespace {

// A product keeps a tile of kTileRows x kTileVectors sums in registers, of which AVX2 has 16.
#if defined(__AVX512F__)
constexpr int kLanes = 16, kTileVectors = 4;
#elif defined(__AVX__)
constexpr int kLanes = 8, kTileVectors = 2;
#elif defined(__aarch64__)
constexpr int kLanes = 4, kTileVectors = 4;
#else
constexpr int kLanes = 4, kTileVectors = 2;
#endif
constexpr int kTileRows = 6;

using Floats = float __attribute__((vector_size(4 * kLanes), may_alias));

constexpr int64_t divide_up(int64_t x, int64_t by) { return (x + by - 1) / by; }

// ---- Matrices

// Some rows and columns of a matrix. Its first column is the start of a vector.
struct View {
  float* data = nullptr;
  int64_t rows = 0, columns = 0, stride = 0;

  int64_t vectors() const { return divide_up(columns, kLanes); }
  float* row(int64_t i) const { return data + i * stride; }
  Floats* row_vectors(int64_t i) const { return reinterpret_cast<Floats*>(row(i)); }

  View first_rows(int64_t count) const { return {data, count, columns, stride}; }
  View rows_from(int64_t first, int64_t count) const { return {row(first), count, columns, stride}; }
  View columns_from(int64_t first, int64_t count) const { return {data + first, rows, count, stride}; }
  View row_repeated(int64_t i) const { return {row(i), rows, columns, 0}; }

  // Both return the place after the last number.
  const float* load(const float* from) const {
    for (int64_t i = 0; i < rows; ++i) std::copy_n(from + i * columns, columns, row(i));
    return from + rows * columns;
  }
  float* store(float* to) const {
    for (int64_t i = 0; i < rows; ++i) std::copy_n(row(i), columns, to + i * columns);
    return to + rows * columns;
  }
};

// It starts as zeros, and its rows are padded to whole vectors.
class Matrix : public View {
 public:
  Matrix(int64_t rows, int64_t columns) {
    // An odd number of cache lines, so that a column does not crowd into a few cache sets.
    const int64_t lines_per_row = divide_up(columns, kFloatsPerLine) | 1;
    lines_.resize(rows * lines_per_row);
    float* first = reinterpret_cast<float*>(lines_.data());
    View::operator=({first, rows, columns, lines_per_row * kFloatsPerLine});
  }
  Matrix(Matrix&&) = default;

 private:
  static constexpr int kFloatsPerLine = 16;
  struct alignas(64) CacheLine {
    float values[kFloatsPerLine];
  };
  std::vector<CacheLine> lines_;
};

inline void transpose(View from, View to) {
  for (int64_t i = 0; i < to.rows; ++i) {
    float* row = to.row(i);
    UNROLLED for (int64_t j = 0; j < to.columns; ++j) row[j] = from.row(j)[i];
  }
}

// ---- Products

// The left factor of a product. It is read one number at a time, so it may be a transpose.
struct Left {
  Left(View m) : data(m.data), row_stride(m.stride), rows(m.rows), columns(m.columns) {}

  const float* data;
  int64_t row_stride, column_stride = 1;
  int64_t rows, columns;
};

inline Left transposed(Left m) {
  std::swap(m.row_stride, m.column_stride);
  std::swap(m.rows, m.columns);
  return m;
}

// kVectors vectors of each row from `row` on, kRows rows at a time while that many remain.
template <int kVectors, int kRows = kTileRows>
void multiply_tiles(Left left, View right, View product, View addend, int64_t vector, int64_t row) {
  for (; row + kRows <= left.rows; row += kRows) {
    Floats sums[kRows][kVectors] = {};
    const float* x = left.data + row * left.row_stride;
    const Floats* y = right.row_vectors(0) + vector;
    const int64_t y_stride = right.stride / kLanes;
#pragma GCC unroll 2
    for (int64_t k = 0; k < left.columns; ++k, x += left.column_stride, y += y_stride) {
      UNROLLED for (int i = 0; i < kRows; ++i) {
        UNROLLED for (int j = 0; j < kVectors; ++j) sums[i][j] += x[i * left.row_stride] * y[j];
      }
    }
    if (addend.data) {
      UNROLLED for (int i = 0; i < kRows; ++i) {
        const Floats* added = addend.row_vectors(row + i) + vector;
        UNROLLED for (int j = 0; j < kVectors; ++j) sums[i][j] += added[j];
      }
    }
    UNROLLED for (int i = 0; i < kRows; ++i) {
      Floats* out = product.row_vectors(row + i) + vector;
      UNROLLED for (int j = 0; j < kVectors; ++j) out[j] = sums[i][j];
    }
  }
  if constexpr (kRows > 1) {
    if (row < left.rows) multiply_tiles<kVectors, kRows - 1>(left, right, product, addend, vector, row);
  }
}

// product = left x right + addend. The addend may be left out, or be the product itself.
template <int kVectors = kTileVectors>
void multiply(Left left, View right, View product, View addend = {}, int64_t vector = 0) {
  for (; vector + kVectors <= right.vectors(); vector += kVectors) {
    multiply_tiles<kVectors>(left, right, product, addend, vector, 0);
  }
  if constexpr (kVectors > 1) multiply<kVectors / 2>(left, right, product, addend, vector);
}

// ---- Elementwise functions. Each passes a NaN on, so that a run that diverges is seen to.

// e^x for x <= 0, to float32's precision. Below e^-60 it is 0, which keeps denormals away.
inline Floats exp_of_negative(Floats x) {
  constexpr float kRounder = 12582912.0f + 127;  // adding it leaves n + 127 in the lowest bits
  const Floats rounded = x * 1.44269504f + kRounder, n = rounded - kRounder;
  const Floats r = x - n * 0.693359375f + n * 2.12194440e-4f;  // x - n ln 2, in two exact parts
  Floats series = r * (1.0f / 720) + 1.0f / 120;
  UNROLLED for (float next : {1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f}) series = series * r + next;
  using Bits = uint32_t __attribute__((vector_size(4 * kLanes)));
  const Floats two_to_n = (Floats)((Bits)rounded << 23);
  return x < -60.0f ? Floats{} : series * two_to_n;
}

enum class Activation : int32_t { kRelu, kGelu, kSquare };  // in the order of ACTIVATIONS

struct Activated {
  Floats value, slope;
};

inline Activated gelu(Floats x) {
  // The normal distribution's tail, by formula 26.2.17 of Abramowitz and Stegun: error under 1e-7.
  const Floats density = 0.398942280f * exp_of_negative(-0.5f * x * x);
  const Floats t = 1.0f / (1.0f + 0.2316419f * (x < 0.0f ? -x : x));
  Floats series = {};
  UNROLLED for (float next : {1.33027443f, -1.82125598f, 1.78147794f, -0.35656378f, 0.31938153f}) {
    series = (series + next) * t;
  }
  const Floats below = x < 0.0f ? density * series : 1.0f - density * series;
  return {x * below, below + x * density};
}

inline Activated activate(Activation activation, Floats x) {
  if (activation == Activation::kGelu) return gelu(x);
  if (activation == Activation::kSquare) return {x * x, x + x};
  return {x < 0.0f ? Floats{} : x, x > 0.0f ? Floats{} + 1.0f : Floats{}};
}

// Combines a vector's lanes pairwise.
template <typename Combine>
float across_lanes(Floats x, Combine combine) {
  float lanes[kLanes];
  std::memcpy(lanes, &x, sizeof x);
  UNROLLED for (int half = kLanes / 2; half > 0; half /= 2) {
    UNROLLED for (int i = 0; i < half; ++i) lanes[i] = combine(lanes[i], lanes[i + half]);
  }
  return lanes[0];
}

inline float sum_of_lanes(Floats x) {
  return across_lanes(x, [](float x, float y) { return x + y; });
}

// ---- The loss

// Replaces each row of logits by the gradient of its cross-entropy, times the row's weight.
//
// The correct class gets minus the sum of the wrong ones. Its probability minus 1 would round to
// zero at the margins that training reaches.
//
// Each stage goes through all rows, so that one row's sums need not end before the next begins.
inline void logits_to_errors(View errors, const int32_t* labels, const float* weights) {
  const int64_t size = errors.rows, vectors = errors.vectors();
  std::vector<float> top(size), correct(size), wrong(size);
  for (int64_t i = 0; i < size; ++i) {
    float* row = errors.row(i);
    std::fill(row + errors.columns, row + vectors * kLanes, -INFINITY);
    correct[i] = row[labels[i]];
    row[labels[i]] = -INFINITY;
  }
  for (int64_t i = 0; i < size; ++i) {
    const Floats* logits = errors.row_vectors(i);
    Floats most = Floats{} + correct[i];
    for (int64_t v = 0; v < vectors; ++v) most = most > logits[v] ? most : logits[v];
    top[i] = across_lanes(most, [](float x, float y) { return x > y ? x : y; });
  }
  for (int64_t i = 0; i < size; ++i) {
    Floats *odds = errors.row_vectors(i), sum = {};
    const float own_top = top[i];
    for (int64_t v = 0; v < vectors; ++v) sum += odds[v] = exp_of_negative(odds[v] - own_top);
    wrong[i] = sum_of_lanes(sum);
  }
  for (int64_t i = 0; i < size; ++i) {
    const float right = exp_of_negative(Floats{} + (correct[i] - top[i]))[0];
    const float scale = weights[i] / (wrong[i] + right);
    Floats* odds = errors.row_vectors(i);
    for (int64_t v = 0; v < vectors; ++v) odds[v] *= scale;
    errors.row(i)[labels[i]] = -wrong[i] * scale;
  }
}

inline bool are_below(const int32_t* indices, int64_t count, int64_t bound) {
  return std::all_of(indices, indices + count, [&](int32_t x) { return x >= 0 && x < bound; });
}

}  // namespace
