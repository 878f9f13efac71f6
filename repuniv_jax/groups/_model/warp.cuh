// All that kernel.cu asks of the hardware, from Ampere (sm_80) on.

#define INFINITY __int_as_float(0x7f800000)  // NVRTC has no standard headers

using Word = unsigned;  // two 16-bit numbers, the first in the low half

enum Format { kFloat16, kBfloat16 };

extern __shared__ __align__(256) char shared[];

// Waits for all threads of the block, wherever in the program each of its warps is.
template <int kThreads>
__device__ __forceinline__ void barrier() {
  asm volatile("bar.sync 1, %0;" ::"n"(kThreads) : "memory");
}

// The x of the lane whose number differs from this one's in `bits`.
__device__ __forceinline__ float from_lane_xor(float x, int bits) {
  return __shfl_xor_sync(~0u, x, bits);
}

__device__ __forceinline__ float power_of_two(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Rounds two numbers to the nearest, after a ReLU if one is asked for. A NaN stays a NaN.
template <Format kFormat, bool kRelu = false>
__device__ __forceinline__ Word pack(float low, float high) {
  Word both;
#define CVT(how) asm("cvt.rn." how ".f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low))
  if constexpr (kFormat == kFloat16 && kRelu) CVT("relu.f16x2");
  if constexpr (kFormat == kFloat16 && !kRelu) CVT("f16x2");
  if constexpr (kFormat == kBfloat16 && kRelu) CVT("relu.bf16x2");
  if constexpr (kFormat == kBfloat16 && !kRelu) CVT("bf16x2");
  return both;
}

template <typename T>
__device__ __forceinline__ void store_shared(int offset, T x) {
  *reinterpret_cast<T*>(shared + offset) = x;
}

// Four 8 x 8 matrices from shared memory. Lanes 8i to 8i + 7 say where the rows of matrix i begin.
template <bool kTransposed>
__device__ __forceinline__ void load_matrices(Word (&x)[4], int offset) {
  const unsigned address = __cvta_generic_to_shared(shared) + offset;
#define LDMATRIX(how)                                                                    \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])                          \
               : "r"(address))
  if constexpr (kTransposed) LDMATRIX(".trans");
  if constexpr (!kTransposed) LDMATRIX("");
}

// sums[16 x 8] += left[16 x 16] x right[16 x 8], by a whole warp. Each lane holds a part of each.
template <Format kFormat>
__device__ __forceinline__ void multiply(
    float (&sums)[4], const Word (&left)[4], Word right_top, Word right_bottom) {
#define MMA(type)                                                                             \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "                 \
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"              \
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                   \
               : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right_top),      \
                 "r"(right_bottom))
  if constexpr (kFormat == kFloat16) MMA("f16");
  if constexpr (kFormat == kBfloat16) MMA("bf16");
}
