// One launch of the package's kernel.cu, which finds the warp.cuh beside this file.

#include <kernel.cu>

extern "C" void launch(void** arrays, int blocks, int runs, int threads, int shared_bytes,
                       bool is_reversed) {
  const auto floats = [=](int i) { return static_cast<float*>(arrays[i]); };
  const auto ints = [=](int i) { return static_cast<int*>(arrays[i]); };
  simulator::kernel = [=] {
    mlp_gradient(floats(0), floats(1), ints(2), ints(3), floats(4), floats(5), floats(6));
  };
  for (int run = 0; run < runs; ++run) {
    for (int block = 0; block < blocks; ++block) {
      blockIdx = {block, run};
      simulator::run_block(threads / 32, shared_bytes, is_reversed);
    }
  }
}
