// The gradient of the transformer's training loss (see transformer.py, loss.py).
//
// XLA takes the whole batch through each operation, and its products are too narrow to repay their
// set-up. Here a few states go forward and backward through all blocks while they are in cache.
// A row of a matrix is one position of one state.

#include "vectors.h"
#include "xla/ffi/api/ffi.h"

namespace {

namespace ffi = xla::ffi;

constexpr int64_t kRowsAtOnce = 24 * kTileRows;
constexpr float kNormEpsilon = 1e-5f;

enum class NormKind : int32_t { kNone, kLayer, kRms };  // in the order of NORMS

struct Shape {
  int64_t states;  // that go through together
  int64_t positions, scored, d_model, layers, heads, d_mlp, values;
  Activation activation;
  NormKind norm;
};

void add(View from, View to) {
  const int64_t vectors = from.vectors();
  for (int64_t i = 0; i < from.rows; ++i) {
    const Floats* added = from.row_vectors(i);
    Floats* sums = to.row_vectors(i);
    for (int64_t v = 0; v < vectors; ++v) sums[v] += added[v];
  }
}

// ---- Layers. `forward` keeps what `backward` needs, and `backward` adds to the layer's gradient.

struct Trained {
  Trained(int64_t rows, int64_t columns) : weights(rows, columns), gradient(rows, columns) {}
  Matrix weights, gradient;
};

// Its last row of weights is the bias.
class Affine : public Trained {
 public:
  Affine(int64_t rows, int64_t inputs, int64_t outputs)
      : Trained(inputs + 1, outputs), inputs_(inputs), back_(outputs, inputs), y_(rows, outputs) {}

  View forward(View x) {
    x_ = x;
    multiply(x, weights, y_, weights.row_repeated(inputs_));
    return y_.first_rows(x.rows);
  }

  // d_x = addend + the gradient of the input.
  View backward(View d_y, View d_x, View addend = {}) {
    if (!has_transpose_) transpose(weights, back_);
    has_transpose_ = true;
    multiply(transposed(x_), d_y, gradient, gradient);
    add(d_y, gradient.row_repeated(inputs_));
    multiply(d_y, back_, d_x, addend);
    return d_x.first_rows(d_y.rows);
  }

 private:
  const int64_t inputs_;
  bool has_transpose_ = false;
  Matrix back_, y_;
  View x_;
};

// Its two rows of weights are the scale and the bias.
class Norm : public Trained {
 public:
  Norm(const Shape& shape, int64_t rows)
      : Trained(2, shape.d_model),
        kind_(shape.norm),
        inverse_sizes_(rows),
        standard_(kind_ == NormKind::kNone ? 0 : rows, shape.d_model),
        y_(standard_.rows, shape.d_model) {}

  View forward(View x) {
    if (kind_ == NormKind::kNone) return x;
    const Floats *scale = weights.row_vectors(0), *bias = weights.row_vectors(1);
    const int64_t vectors = x.vectors();
    for (int64_t i = 0; i < x.rows; ++i) {
      Floats *given = x.row_vectors(i), *standard = standard_.row_vectors(i), *y = y_.row_vectors(i);
      Floats sum = {}, squares = {};
      for (int64_t v = 0; v < vectors; ++v) sum += given[v];
      const float centre = centre_of(sum);
      for (int64_t v = 0; v < vectors; ++v) squares += (given[v] - centre) * (given[v] - centre);
      const float inverse_size = 1 / std::sqrt(sum_of_lanes(squares) / x.columns + kNormEpsilon);
      for (int64_t v = 0; v < vectors; ++v) {
        standard[v] = (given[v] - centre) * inverse_size;
        y[v] = standard[v] * scale[v] + bias[v];
      }
      inverse_sizes_[i] = inverse_size;
    }
    return y_.first_rows(x.rows);
  }

  // Adds the gradient of the input to d_x.
  void backward(View d_y, View d_x) {
    if (kind_ == NormKind::kNone) return add(d_y, d_x);
    Floats *scale = weights.row_vectors(0), *d_scale = gradient.row_vectors(0);
    const int64_t vectors = d_y.vectors();
    add(d_y, gradient.row_repeated(1));
    for (int64_t i = 0; i < d_y.rows; ++i) {
      Floats *given = d_y.row_vectors(i), *standard = standard_.row_vectors(i);
      Floats sum = {}, products = {};
      for (int64_t v = 0; v < vectors; ++v) {
        d_scale[v] += given[v] * standard[v];
        sum += given[v] * scale[v];
        products += given[v] * scale[v] * standard[v];
      }
      const float centre = centre_of(sum), along = sum_of_lanes(products) / d_y.columns;
      const float inverse_size = inverse_sizes_[i];
      Floats* sums = d_x.row_vectors(i);
      for (int64_t v = 0; v < vectors; ++v) {
        sums[v] += (given[v] * scale[v] - centre - along * standard[v]) * inverse_size;
      }
    }
  }

 private:
  float centre_of(Floats sum) const {
    return kind_ == NormKind::kLayer ? sum_of_lanes(sum) / weights.columns : 0;
  }

  const NormKind kind_;
  std::vector<float> inverse_sizes_;
  Matrix standard_, y_;
};

struct Projections {
  View queries, keys, values;
};

// A head's pattern has a row for each key and a lane for each query, so no sum crosses lanes.
class Attention {
 public:
  Attention(const Shape& shape, int64_t queries)
      : heads_(shape.heads),
        d_head_(shape.d_model / shape.heads),
        keys_(shape.positions),
        queries_(queries),
        scale_(1 / std::sqrt(static_cast<float>(d_head_))),
        patterns_(shape.states * heads_ * keys_, queries),
        d_scores_(keys_, queries),
        by_query_(d_head_, queries),
        z_(shape.states * queries, shape.d_model) {}

  View forward(Projections given) {
    given_ = given;
    for (int64_t head = 0; head < heads_ * (given.keys.rows / keys_); ++head) {
      const View pattern = patterns_.rows_from(head * keys_, keys_);
      transpose(part(given.queries, head, queries_), by_query_);
      multiply(part(given.keys, head, keys_), by_query_, pattern);
      softmax(pattern);
      multiply(transposed(pattern), part(given.values, head, keys_), part(z_, head, queries_));
    }
    return z_.first_rows(given.queries.rows);
  }

  void backward(View d_z, Projections d) {
    for (int64_t head = 0; head < heads_ * (given_.keys.rows / keys_); ++head) {
      const View pattern = patterns_.rows_from(head * keys_, keys_);
      const View d_mixed = part(d_z, head, queries_), keys = part(given_.keys, head, keys_);
      multiply(pattern, d_mixed, part(d.values, head, keys_));
      transpose(d_mixed, by_query_);
      multiply(part(given_.values, head, keys_), by_query_, d_scores_);
      back_through_softmax(pattern, d_scores_);
      multiply(d_scores_, part(given_.queries, head, queries_), part(d.keys, head, keys_));
      multiply(transposed(d_scores_), keys, part(d.queries, head, queries_));
    }
  }

 private:
  // Heads are counted through all states.
  View part(View all, int64_t head, int64_t rows_per_state) const {
    const View of_state = all.rows_from(head / heads_ * rows_per_state, rows_per_state);
    return of_state.columns_from(head % heads_ * d_head_, d_head_);
  }

  void softmax(View scores) const {
    const float scale = scale_;
    for (int64_t v = 0; v < scores.vectors(); ++v) {
      const auto of_key = [&](int64_t key) -> Floats& { return scores.row_vectors(key)[v]; };
      Floats top = of_key(0), sum = {};
      for (int64_t key = 1; key < scores.rows; ++key) top = top > of_key(key) ? top : of_key(key);
      for (int64_t key = 0; key < scores.rows; ++key) {
        sum += of_key(key) = exp_of_negative((of_key(key) - top) * scale);
      }
      const Floats inverse = 1 / sum;
      for (int64_t key = 0; key < scores.rows; ++key) of_key(key) *= inverse;
    }
  }

  void back_through_softmax(View pattern, View d) const {
    const float scale = scale_;
    for (int64_t v = 0; v < d.vectors(); ++v) {
      Floats mean = {};
      for (int64_t key = 0; key < d.rows; ++key) {
        mean += pattern.row_vectors(key)[v] * d.row_vectors(key)[v];
      }
      for (int64_t key = 0; key < d.rows; ++key) {
        Floats& slope = d.row_vectors(key)[v];
        slope = (slope - mean) * pattern.row_vectors(key)[v] * scale;
      }
    }
  }

  const int64_t heads_, d_head_, keys_, queries_;
  const float scale_;
  Matrix patterns_, d_scores_, by_query_, z_;
  Projections given_;
};

// ---- Blocks

// Gradients on their way back. All blocks share them, so that they stay in cache.
struct Scratch {
  Scratch(const Shape& shape, int64_t rows)
      : neurons(rows, shape.d_mlp),
        normed(rows, shape.d_model),
        z(rows, shape.d_model),
        queries(rows, shape.d_model),
        keys(rows, shape.d_model),
        values(rows, shape.d_model) {}
  Matrix neurons, normed, z, queries, keys, values;
};

// The scored rows, which are the only ones that the last block computes.
struct Picked {
  std::vector<int64_t> rows;

  View from(View all, View picked) const {
    for (size_t i = 0; i < rows.size(); ++i) std::copy_n(all.row(rows[i]), all.columns, picked.row(i));
    return picked.first_rows(rows.size());
  }
  void add_back(View picked, View all) const {
    for (size_t i = 0; i < rows.size(); ++i) add(picked.rows_from(i, 1), all.rows_from(rows[i], 1));
  }
};

class Block {
 public:
  Block(const Shape& shape, const Picked* picked)
      : picked_(picked),
        activation_(shape.activation),
        sources_(shape.states * shape.positions),
        rows_(picked ? shape.states * shape.scored : sources_),
        ln1_(shape, sources_),
        ln2_(shape, rows_),
        q_(rows_, shape.d_model, shape.d_model),
        k_(sources_, shape.d_model, shape.d_model),
        v_(sources_, shape.d_model, shape.d_model),
        o_(rows_, shape.d_model, shape.d_model),
        in_(rows_, shape.d_model, shape.d_mlp),
        out_(rows_, shape.d_mlp, shape.d_model),
        attention_(shape, rows_ / shape.states),
        slopes_(rows_, shape.d_mlp),
        picked_x_(picked ? rows_ : 0, shape.d_model),
        picked_sources_(picked_x_.rows, shape.d_model) {}

  std::vector<Trained*> layers() { return {&ln1_, &ln2_, &q_, &k_, &v_, &o_, &in_, &out_}; }

  View forward(View x) {
    const View sources = ln1_.forward(x);
    View asking = sources;
    if (picked_) {
      asking = picked_->from(sources, picked_sources_);
      x = picked_->from(x, picked_x_);
    }
    const Projections projections = {q_.forward(asking), k_.forward(sources), v_.forward(sources)};
    const View middle = o_.forward(attention_.forward(projections));
    add(x, middle);
    const View neurons = in_.forward(ln2_.forward(middle));
    activate_in_place(neurons);
    const View y = out_.forward(neurons);
    add(middle, y);
    return y;
  }

  // Leaves the gradient of the input in d_x. Unless rows are picked, that is d_y itself.
  void backward(View d_y, View d_x, const Scratch& d) {
    const View d_neurons = out_.backward(d_y, d.neurons);
    apply_slopes(d_neurons);
    ln2_.backward(in_.backward(d_neurons, d.normed), d_y);
    const View d_queries = d.queries.first_rows(d_y.rows);
    const View d_keys = d.keys.first_rows(d_x.rows), d_values = d.values.first_rows(d_x.rows);
    attention_.backward(o_.backward(d_y, d.z), {d_queries, d_keys, d_values});
    const View d_sources = k_.backward(d_keys, d.normed);
    v_.backward(d_values, d_sources, d_sources);
    if (picked_) {
      picked_->add_back(q_.backward(d_queries, d.z), d_sources);
      for (int64_t i = 0; i < d_x.rows; ++i) std::fill_n(d_x.row(i), d_x.columns, 0);
      picked_->add_back(d_y, d_x);
    } else {
      q_.backward(d_queries, d_sources, d_sources);
    }
    ln1_.backward(d_sources, d_x);
  }

 private:
  void activate_in_place(View neurons) {
    const Activation activation = activation_;
    const int64_t vectors = neurons.vectors();
    for (int64_t i = 0; i < neurons.rows; ++i) {
      Floats *values = neurons.row_vectors(i), *slopes = slopes_.row_vectors(i);
      for (int64_t v = 0; v < vectors; ++v) {
        const Activated neuron = activate(activation, values[v]);
        values[v] = neuron.value;
        slopes[v] = neuron.slope;
      }
    }
  }

  void apply_slopes(View d_neurons) {
    const int64_t vectors = d_neurons.vectors();
    for (int64_t i = 0; i < d_neurons.rows; ++i) {
      Floats *d_values = d_neurons.row_vectors(i), *slopes = slopes_.row_vectors(i);
      for (int64_t v = 0; v < vectors; ++v) d_values[v] *= slopes[v];
    }
  }

  const Picked* picked_;  // or null, if it computes every position
  const Activation activation_;
  const int64_t sources_, rows_;
  Norm ln1_, ln2_;
  Affine q_, k_, v_, o_, in_, out_;
  Attention attention_;
  Matrix slopes_, picked_x_, picked_sources_;
};

// For each state, the positions to score, their labels, and their shares of the loss.
struct Examples {
  const int32_t *positions, *labels;
  const float* shares;
};

class Network {
 public:
  explicit Network(const Shape& shape)
      : shape_(shape),
        ln_final_(shape, shape.states * shape.scored),
        unembed_(shape.states * shape.scored, shape.d_model, shape.values),
        stream_(shape.states * shape.positions, shape.d_model),
        d_stream_(stream_.rows, shape.d_model),
        d_scored_(shape.states * shape.scored, shape.d_model),
        scratch_(shape, std::max(stream_.rows, d_scored_.rows)) {
    blocks_.reserve(shape.layers);
    for (int64_t layer = 1; layer <= shape.layers; ++layer) {
      blocks_.emplace_back(shape, layer == shape.layers ? &picked_ : nullptr);
      for (Trained* each : blocks_.back().layers()) layers.push_back(each);
    }
    layers.insert(layers.end(), {&ln_final_, &unembed_});
  }

  // Takes so many states through, from their embeddings, and gives the gradient of those.
  void add_gradient(int64_t states, const float* embedded, Examples examples, float* d_embedded) {
    picked_.rows.resize(states * shape_.scored);
    for (size_t i = 0; i < picked_.rows.size(); ++i) {
      picked_.rows[i] = i / shape_.scored * shape_.positions + examples.positions[i];
    }
    View x = stream_.first_rows(states * shape_.positions);
    const View d_x = d_stream_.first_rows(x.rows), d_y = d_scored_.first_rows(picked_.rows.size());
    x.load(embedded);
    for (Block& block : blocks_) x = block.forward(x);
    const View errors = unembed_.forward(ln_final_.forward(x));
    logits_to_errors(errors, examples.labels, examples.shares);

    for (int64_t i = 0; i < d_y.rows; ++i) std::fill_n(d_y.row(i), d_y.columns, 0);
    ln_final_.backward(unembed_.backward(errors, scratch_.normed), d_y);
    blocks_.back().backward(d_y, d_x, scratch_);
    for (int64_t layer = shape_.layers - 2; layer >= 0; --layer) {
      blocks_[layer].backward(d_x, d_x, scratch_);
    }
    d_x.store(d_embedded);
  }

  std::vector<Trained*> layers;  // in the order of their weights, as in kernel.py

 private:
  const Shape shape_;
  Picked picked_;
  std::vector<Block> blocks_;
  Norm ln_final_;
  Affine unembed_;
  Matrix stream_, d_stream_, d_scored_;
  Scratch scratch_;
};

// ---- The entry from XLA. No number is read or written until the sizes and indices are checked.

ffi::Error transformer_gradient(ffi::BufferR3<ffi::F32> embedded, ffi::BufferR1<ffi::F32> weights,
                                ffi::BufferR2<ffi::S32> positions, ffi::BufferR2<ffi::S32> labels,
                                ffi::BufferR2<ffi::F32> shares, ffi::BufferR1<ffi::S32> settings,
                                ffi::ResultBufferR3<ffi::F32> d_embedded,
                                ffi::ResultBufferR1<ffi::F32> d_weights) {
  const auto disagreement = ffi::Error::InvalidArgument("the arrays' sizes do not agree");
  if (settings.element_count() != 6 || !embedded.element_count()) return disagreement;
  const auto sizes = embedded.dimensions();
  const int32_t* given = settings.typed_data();
  const int64_t batch = sizes[0], scored = positions.dimensions()[1];
  const Shape shape = {std::clamp<int64_t>(kRowsAtOnce / sizes[1], 1, batch),
                       sizes[1], scored, sizes[2], given[0], given[1], given[2], given[3],
                       static_cast<Activation>(given[4]), static_cast<NormKind>(given[5])};
  if (*std::min_element(given, given + 4) < 1 || shape.d_model % (shape.heads * kLanes)) {
    return disagreement;
  }
  Network network(shape);
  size_t count = 0;
  for (Trained* layer : network.layers) count += layer->weights.rows * layer->weights.columns;
  const size_t rows = batch * scored;
  if (weights.element_count() != count || d_weights->element_count() != count ||
      positions.element_count() != rows || labels.element_count() != rows ||
      shares.element_count() != rows || d_embedded->element_count() != embedded.element_count()) {
    return disagreement;
  }
  if (!are_below(positions.typed_data(), rows, shape.positions) ||
      !are_below(labels.typed_data(), rows, shape.values)) {
    return ffi::Error::InvalidArgument("an example names a position or a value that does not exist");
  }

  const float* unread = weights.typed_data();
  for (Trained* layer : network.layers) unread = layer->weights.load(unread);
  for (int64_t first = 0; first < batch; first += shape.states) {
    const int64_t row = first * scored, place = first * shape.positions * shape.d_model;
    const Examples examples = {positions.typed_data() + row, labels.typed_data() + row,
                               shares.typed_data() + row};
    network.add_gradient(std::min(shape.states, batch - first), embedded.typed_data() + place,
                         examples, d_embedded->typed_data() + place);
  }
  float* unwritten = d_weights->typed_data();
  for (Trained* layer : network.layers) unwritten = layer->gradient.store(unwritten);
  return ffi::Error::Success();
}

}  // namespace

XLA_FFI_DEFINE_HANDLER_SYMBOL(TransformerGradient, transformer_gradient,
                              ffi::Ffi::Bind()
                                  .Arg<ffi::BufferR3<ffi::F32>>()
                                  .Arg<ffi::BufferR1<ffi::F32>>()
                                  .Arg<ffi::BufferR2<ffi::S32>>()
                                  .Arg<ffi::BufferR2<ffi::S32>>()
                                  .Arg<ffi::BufferR2<ffi::F32>>()
                                  .Arg<ffi::BufferR1<ffi::S32>>()
                                  .Ret<ffi::BufferR3<ffi::F32>>()
                                  .Ret<ffi::BufferR1<ffi::F32>>());
