// The package's warp.cuh, simulated on a CPU, so that kernel.cu can be tested without a card.
//
// Each thread is a coroutine, which stops at every instruction that its whole warp takes together.
// A warp runs alone up to the next barrier, so running the warps in the opposite order exposes a
// race. It needs GCC.

#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <vector>

#define DEVICE inline
#define KERNEL(threads) static
#define UNROLLED
#define ROLLED
#define REQUIRE(x) ((x) ? void() : (std::fprintf(stderr, "simulator: not %s\n", #x), std::abort()))

using std::min;
using Word = unsigned;
enum Format { kFloat16, kBfloat16 };

// Misaligned access to these is an error on a card, and so it is under -fsanitize=alignment.
struct alignas(8) uint2 { unsigned x, y; };
struct alignas(8) float2 { float x, y; };
struct alignas(16) float4 { float x, y, z, w; };
static struct { int x, y; } threadIdx, blockIdx;

namespace simulator {

enum Stop { kNew, kShuffle, kLoad, kLoadTransposed, kFloat16Product, kBfloat16Product, kBarrier, kDone };

// It keeps the operands of the instruction at which it waits, and then the results.
struct Thread {
  void* place[5];
  Stop stop = kNew;
  Word words[6];
  float floats[4];
};

constexpr int kMostThreads = 1024, kStackBytes = 1 << 16;
static std::vector<Thread> threads;
static std::vector<char> shared, stacks(kMostThreads* kStackBytes);
static std::function<void()> kernel;
static void* scheduler[5];

// Without `noipa`, GCC keeps values in registers across a switch.
__attribute__((noipa)) static void jump(void** to) { __builtin_longjmp(to, 1); }

__attribute__((noipa)) static Thread& wait(Stop stop) {
  threads[threadIdx.x].stop = stop;
  if (!__builtin_setjmp(threads[threadIdx.x].place)) jump(scheduler);
  return threads[threadIdx.x];
}

__attribute__((noipa)) static void resume(int thread) {
  threadIdx.x = thread;
  if (__builtin_setjmp(scheduler)) return;
  if (threads[thread].stop != kNew) jump(threads[thread].place);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = &stacks[thread * kStackBytes], context.uc_stack.ss_size = kStackBytes;
  makecontext(&context, [] { kernel(), wait(kDone); }, 0);
  setcontext(&context);
}

template <typename To, typename From>
To bits_as(From x) {
  To y;
  std::memcpy(&y, &x, sizeof y);
  return y;
}

static float unpack(Format format, Word both, int which) {
  const unsigned short bits = both >> 16 * which;
  return format == kFloat16 ? float(bits_as<_Float16>(bits)) : bits_as<float>(Word{bits} << 16);
}

// The PTX manual gives the lanes' shares of a matrix, under "mma.m16n8k16" and "ldmatrix".
static void multiply(Thread* warp, Format format) {
  float left[16][16], right[16][8];
  for (int lane = 0; lane < 32; ++lane) {
    const int row = lane / 4, column = lane % 4 * 2;
    const Word* x = warp[lane].words;
    for (int i = 0; i < 8; ++i) {
      left[row + i / 2 % 2 * 8][column + i % 2 + i / 4 * 8] = unpack(format, x[i / 2], i % 2);
      if (i < 4) right[column + i % 2 + i / 2 * 8][row] = unpack(format, x[4 + i / 2], i % 2);
    }
  }
  for (int lane = 0; lane < 32; ++lane) {
    for (int i = 0; i < 4; ++i) {
      const int row = lane / 4 + i / 2 * 8, column = lane % 4 * 2 + i % 2;
      float sum = 0;
      for (int k = 0; k < 16; ++k) sum += left[row][k] * right[k][column];
      warp[lane].floats[i] += sum;
    }
  }
}

static void load_matrices(Thread* warp, bool is_transposed) {
  for (int i = 0; i < 4; ++i) {
    unsigned short x[8][8];
    int banks_met = 0;
    for (int row = 0; row < 8; ++row) {
      const Word offset = warp[8 * i + row].words[4];
      REQUIRE(offset % 16 == 0 && offset < shared.size());
      std::memcpy(x[row], &shared[offset], 16);
      banks_met |= 1 << offset / 16 % 8;
    }
    REQUIRE(banks_met == 255);  // a card would be right, but slow
    for (int lane = 0; lane < 32; ++lane) {
      const int row = lane / 4, column = lane % 4 * 2;
      const Word low = is_transposed ? x[column][row] : x[row][column];
      const Word high = is_transposed ? x[column + 1][row] : x[row][column + 1];
      warp[lane].words[i] = low | high << 16;
    }
  }
}

static void run_to_barrier(int number) {
  for (Thread* warp = &threads[32 * number];;) {
    for (int lane = 0; lane < 32; ++lane) resume(32 * number + lane);
    const Stop stop = warp[0].stop;
    for (int lane = 0; lane < 32; ++lane) REQUIRE(warp[lane].stop == stop);
    if (stop == kBarrier || stop == kDone) return;
    if (stop == kLoad || stop == kLoadTransposed) load_matrices(warp, stop == kLoadTransposed);
    if (stop == kFloat16Product) multiply(warp, kFloat16);
    if (stop == kBfloat16Product) multiply(warp, kBfloat16);
    for (int lane = 0; stop == kShuffle && lane < 32; ++lane) {
      warp[lane].floats[1] = warp[lane ^ warp[lane].words[0]].floats[0];
    }
  }
}

// Shared memory starts as NaN.
static void run_block(int warps, int shared_bytes, bool is_reversed) {
  shared.assign(shared_bytes, char(0xff));
  threads.assign(32 * warps, Thread());
  while (threads[0].stop != kDone) {
    for (int i = 0; i < warps; ++i) run_to_barrier(is_reversed ? warps - 1 - i : i);
    for (const Thread& thread : threads) REQUIRE(thread.stop == threads[0].stop);  // or a deadlock
  }
}

}  // namespace simulator

template <int kThreads>
void barrier() {
  REQUIRE(kThreads == simulator::threads.size());
  simulator::wait(simulator::kBarrier);
}

static float from_lane_xor(float x, int bits) {
  simulator::Thread& me = simulator::threads[threadIdx.x];
  me.floats[0] = x, me.words[0] = bits;
  return simulator::wait(simulator::kShuffle).floats[1];
}

static float power_of_two(float x) { return x < -126 ? 0 : std::exp2(x); }

template <Format kFormat, bool kRelu = false>
Word pack(float low, float high) {
  const auto rounded = [](float x) -> Word {
    if (x != x) return 0x7fff;
    if (kRelu && x < 0) return 0;
    if (kFormat == kFloat16) return simulator::bits_as<unsigned short>(_Float16(x));
    const Word bits = simulator::bits_as<Word>(x);
    return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  };
  return rounded(low) | rounded(high) << 16;
}

template <typename T>
void store_shared(int offset, T x) {
  REQUIRE(size_t(offset) < simulator::shared.size() && offset % sizeof x == 0);
  std::memcpy(&simulator::shared[offset], &x, sizeof x);
}

template <bool kTransposed>
void load_matrices(Word (&x)[4], int offset) {
  using namespace simulator;
  threads[threadIdx.x].words[4] = offset;
  std::copy_n(wait(kTransposed ? kLoadTransposed : kLoad).words, 4, x);
}

template <Format kFormat>
void multiply(float (&sums)[4], const Word (&left)[4], Word right_top, Word right_bottom) {
  using namespace simulator;
  Thread& me = threads[threadIdx.x];
  std::copy_n(left, 4, me.words), me.words[4] = right_top, me.words[5] = right_bottom;
  std::copy_n(sums, 4, me.floats);
  std::copy_n(wait(kFormat == kFloat16 ? kFloat16Product : kBfloat16Product).floats, 4, sums);
}
