// The gradient of the folded MLP's mean loss over its training pairs (see folded.py, loss.py).
//
// A block of pairs goes forward and backward while it is in cache:
//
//   neurons = activation(from_a[a] + from_b[b])
//   errors  = softmax gradient of (neurons x unembed^T)
//   d_unembed += errors^T x neurons
//   d_from_a[a], d_from_b[b] += slopes * (errors x unembed)
//
// GCC's and Clang's vector extensions give AVX-512, AVX2 and NEON from this one text.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <vector>

#include "xla/ffi/api/ffi.h"

// Only when a short loop is written out can its values stay in registers.
#define UNROLLED _Pragma("GCC unroll 8")

namespace {

namespace ffi = xla::ffi;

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
constexpr int kBlockPairs = 16 * kTileRows;

using Floats = float __attribute__((vector_size(4 * kLanes), may_alias));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));

enum class Activation : int32_t { kRelu, kGelu, kSquare };  // as in kernel.py

constexpr int64_t divide_up(int64_t x, int64_t by) { return (x + by - 1) / by; }

// A matrix of zeros, padded to whole tiles of rows and whole vectors of columns.
class Matrix {
 public:
  Matrix(int64_t rows, int64_t columns)
      : rows(rows),
        columns(columns),
        vectors(divide_up(columns, kLanes)),
        // An odd number of cache lines, so that a column does not crowd into a few cache sets.
        lines_per_row_(divide_up(columns, kFloatsPerLine) | 1),
        lines_(divide_up(rows, kTileRows) * kTileRows * lines_per_row_) {}

  int64_t stride() const { return lines_per_row_ * kFloatsPerLine; }
  float* row(int64_t i) { return reinterpret_cast<float*>(lines_.data()) + i * stride(); }
  Floats* row_vectors(int64_t i) { return reinterpret_cast<Floats*>(row(i)); }

  void load(const float* from) {
    for (int64_t i = 0; i < rows; ++i) std::copy_n(from + i * columns, columns, row(i));
  }
  void store(float* to) {
    for (int64_t i = 0; i < rows; ++i) std::copy_n(row(i), columns, to + i * columns);
  }

  const int64_t rows, columns, vectors;

 private:
  static constexpr int kFloatsPerLine = 16;
  struct alignas(64) CacheLine {
    float values[kFloatsPerLine];
  };
  const int64_t lines_per_row_;
  std::vector<CacheLine> lines_;
};

// ---- Products

// The left factor of a product. It is read one number at a time, so it may be a transpose.
struct Left {
  const float* data;
  int64_t row_stride, column_stride;
  int64_t rows, columns;
};

Left first_rows(Matrix& m, int64_t rows) { return {m.row(0), m.stride(), 1, rows, m.columns}; }

Left transposed(Left m) { return {m.data, m.column_stride, m.row_stride, m.columns, m.rows}; }

enum class Result { kReplace, kAdd };

// Columns of left x right from `first_vector` on, kVectors vectors at a time while that many remain.
template <int kVectors = kTileVectors>
void multiply(Left left, Matrix& right, Matrix& product, Result result, int64_t first_vector = 0) {
  int64_t vector = first_vector;
  for (; vector + kVectors <= right.vectors; vector += kVectors) {
    for (int64_t row = 0; row < left.rows; row += kTileRows) {
      Floats sums[kTileRows][kVectors] = {};
      const float* x = left.data + row * left.row_stride;
      const Floats* y = right.row_vectors(0) + vector;
      const int64_t y_stride = right.stride() / kLanes;
#pragma GCC unroll 2
      for (int64_t k = 0; k < left.columns; ++k, x += left.column_stride, y += y_stride) {
        UNROLLED for (int i = 0; i < kTileRows; ++i) {
          UNROLLED for (int j = 0; j < kVectors; ++j) sums[i][j] += x[i * left.row_stride] * y[j];
        }
      }
      Floats* out = product.row_vectors(row) + vector;
      const int64_t out_stride = product.stride() / kLanes;
      UNROLLED for (int i = 0; i < kTileRows; ++i, out += out_stride) {
        UNROLLED for (int j = 0; j < kVectors; ++j) {
          out[j] = result == Result::kAdd ? out[j] + sums[i][j] : sums[i][j];
        }
      }
    }
  }
  if constexpr (kVectors > 1) multiply<kVectors / 2>(left, right, product, result, vector);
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

struct Activated {
  Floats value, slope;
};

Activated gelu(Floats x) {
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

// ---- The steps of a block

class Gradient {
 public:
  Gradient(int64_t order, int64_t width, Activation activation)
      : from_inputs(2 * order, width),
        unembed(order, width),
        d_from_inputs(2 * order, width),
        d_unembed(order, width),
        order_(order),
        activation_(activation),
        readout_(width, order),
        neurons_(kBlockPairs, width),
        slopes_(kBlockPairs, width),
        errors_(kBlockPairs, order),
        d_neurons_(kBlockPairs, width) {}

  // Adds the gradient of the mean loss. `examples` has the rows a, b and ab.
  void add(const int32_t* examples, int64_t pairs) {
    for (int64_t neuron = 0; neuron < unembed.columns; ++neuron) {
      for (int64_t c = 0; c < order_; ++c) readout_.row(neuron)[c] = unembed.row(c)[neuron];
    }
    for (int64_t first = 0; first < pairs; first += kBlockPairs) {
      const int64_t size = std::min<int64_t>(kBlockPairs, pairs - first);
      const int32_t *a = examples + first, *b = a + pairs, *ab = b + pairs;
      gather(a, b, size);
      multiply(first_rows(neurons_, size), readout_, errors_, Result::kReplace);
      logits_to_errors(ab, size, 1.0f / pairs);
      multiply(transposed(first_rows(errors_, size)), neurons_, d_unembed, Result::kAdd);
      multiply(first_rows(errors_, size), unembed, d_neurons_, Result::kReplace);
      scatter(a, b, size);
    }
  }

  Matrix from_inputs, unembed, d_from_inputs, d_unembed;

 private:
  void gather(const int32_t* a, const int32_t* b, int64_t size) {
    const int64_t vectors = neurons_.vectors;
    const Activation activation = activation_;
    for (int64_t pair = 0; pair < size; ++pair) {
      const Floats* from_a = from_inputs.row_vectors(a[pair]);
      const Floats* from_b = from_inputs.row_vectors(order_ + b[pair]);
      Floats *values = neurons_.row_vectors(pair), *slopes = slopes_.row_vectors(pair);
      for (int64_t v = 0; v < vectors; ++v) {
        const Activated neuron = activate(activation, from_a[v] + from_b[v]);
        values[v] = neuron.value;
        slopes[v] = neuron.slope;
      }
    }
  }

  // The correct class gets minus the sum of the wrong ones. Its probability minus 1 would round
  // to zero at the margins that training reaches.
  //
  // Each stage goes through all pairs, so that one pair's sums need not end before the next begins.
  void logits_to_errors(const int32_t* ab, int64_t size, float weight) {
    const int64_t vectors = errors_.vectors;
    float top[kBlockPairs], correct[kBlockPairs], wrong[kBlockPairs];
    for (int64_t pair = 0; pair < size; ++pair) {
      float* row = errors_.row(pair);
      std::fill(row + order_, row + vectors * kLanes, -INFINITY);
      correct[pair] = row[ab[pair]];
      row[ab[pair]] = -INFINITY;
    }
    for (int64_t pair = 0; pair < size; ++pair) {
      const Floats* logits = errors_.row_vectors(pair);
      Floats most = Floats{} + correct[pair];
      for (int64_t v = 0; v < vectors; ++v) most = most > logits[v] ? most : logits[v];
      top[pair] = across_lanes(most, [](float x, float y) { return x > y ? x : y; });
    }
    for (int64_t pair = 0; pair < size; ++pair) {
      Floats *odds = errors_.row_vectors(pair), sum = {};
      const float own_top = top[pair];
      for (int64_t v = 0; v < vectors; ++v) sum += odds[v] = exp_of_negative(odds[v] - own_top);
      wrong[pair] = across_lanes(sum, [](float x, float y) { return x + y; });
    }
    for (int64_t pair = 0; pair < size; ++pair) {
      const float right = exp_of_negative(Floats{} + (correct[pair] - top[pair]))[0];
      const float scale = weight / (wrong[pair] + right);
      Floats* odds = errors_.row_vectors(pair);
      for (int64_t v = 0; v < vectors; ++v) odds[v] *= scale;
      errors_.row(pair)[ab[pair]] = -wrong[pair] * scale;
    }
  }

  void scatter(const int32_t* a, const int32_t* b, int64_t size) {
    const int64_t vectors = neurons_.vectors;
    for (int64_t pair = 0; pair < size; ++pair) {
      Floats* to_a = d_from_inputs.row_vectors(a[pair]);
      Floats* to_b = d_from_inputs.row_vectors(order_ + b[pair]);
      const Floats *d_values = d_neurons_.row_vectors(pair), *slopes = slopes_.row_vectors(pair);
      for (int64_t v = 0; v < vectors; ++v) {
        const Floats d_sum = d_values[v] * slopes[v];
        to_a[v] += d_sum;
        to_b[v] += d_sum;
      }
    }
  }

  const int64_t order_;
  const Activation activation_;
  Matrix readout_;  // the transpose of unembed
  Matrix neurons_, slopes_, errors_, d_neurons_;
};

// ---- The entry from XLA. Nothing reaches the code above until its sizes and indices are checked.

ffi::Error mlp_gradient(ffi::BufferR3<ffi::F32> from_inputs, ffi::BufferR2<ffi::F32> unembed,
                        ffi::BufferR2<ffi::S32> examples, ffi::ResultBufferR3<ffi::F32> d_from_inputs,
                        ffi::ResultBufferR2<ffi::F32> d_unembed, int32_t activation) {
  const int64_t order = unembed.dimensions()[0], width = unembed.dimensions()[1];
  const int64_t pairs = examples.dimensions()[1];
  const size_t table = unembed.element_count();
  if (table == 0 || examples.dimensions()[0] != 3 || from_inputs.element_count() != 2 * table ||
      d_from_inputs->element_count() != 2 * table || d_unembed->element_count() != table) {
    return ffi::Error::InvalidArgument("the weights' and examples' sizes do not agree");
  }
  const int32_t* elements = examples.typed_data();
  if (std::any_of(elements, elements + 3 * pairs, [&](int32_t x) { return x < 0 || x >= order; })) {
    return ffi::Error::InvalidArgument("an example names an element outside the group");
  }
  Gradient gradient(order, width, static_cast<Activation>(activation));
  gradient.from_inputs.load(from_inputs.typed_data());
  gradient.unembed.load(unembed.typed_data());
  gradient.add(elements, pairs);
  gradient.d_from_inputs.store(d_from_inputs->typed_data());
  gradient.d_unembed.store(d_unembed->typed_data());
  return ffi::Error::Success();
}

}  // namespace

XLA_FFI_DEFINE_HANDLER_SYMBOL(MlpGradient, mlp_gradient,
                              ffi::Ffi::Bind()
                                  .Arg<ffi::BufferR3<ffi::F32>>()
                                  .Arg<ffi::BufferR2<ffi::F32>>()
                                  .Arg<ffi::BufferR2<ffi::S32>>()
                                  .Ret<ffi::BufferR3<ffi::F32>>()
                                  .Ret<ffi::BufferR2<ffi::F32>>()
                                  .Attr<int32_t>("activation"));
