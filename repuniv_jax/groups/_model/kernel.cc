// The gradient of the folded MLP's mean loss over its training pairs (see folded.py, loss.py).
//
// A block of pairs goes forward and backward while it is in cache:
//
//   neurons = activation(from_a[a] + from_b[b])
//   errors  = softmax gradient of (neurons x unembed^T)
//   d_unembed += errors^T x neurons
//   d_from_a[a], d_from_b[b] += slopes * (errors x unembed)

#include "vectors.h"
#include "xla/ffi/api/ffi.h"

namespace {

namespace ffi = xla::ffi;

constexpr int kBlockPairs = 16 * kTileRows;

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
    transpose(unembed, readout_);
    const std::vector<float> weights(kBlockPairs, 1.0f / pairs);
    for (int64_t first = 0; first < pairs; first += kBlockPairs) {
      const int64_t size = std::min<int64_t>(kBlockPairs, pairs - first);
      const int32_t *a = examples + first, *b = a + pairs, *ab = b + pairs;
      const View neurons = neurons_.first_rows(size), errors = errors_.first_rows(size);
      gather(a, b, size);
      multiply(neurons, readout_, errors);
      logits_to_errors(errors, ab, weights.data());
      multiply(transposed(errors), neurons, d_unembed, d_unembed);
      multiply(errors, unembed, d_neurons_);
      scatter(a, b, size);
    }
  }

  Matrix from_inputs, unembed, d_from_inputs, d_unembed;

 private:
  void gather(const int32_t* a, const int32_t* b, int64_t size) {
    const int64_t vectors = neurons_.vectors();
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

  void scatter(const int32_t* a, const int32_t* b, int64_t size) {
    const int64_t vectors = neurons_.vectors();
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
  if (!are_below(elements, 3 * pairs, order)) {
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
