// The functions of float32 that a step is generated from, where they differ from
// those of scalar.cuh.
//
// The host defines ACCURACY. A step that stores 16-bit floats may use the
// hardware's approximations, which err by less than that rounding.

#define EXACT 0
#define APPROXIMATE 1
// The built-in cells only multiply by their gates, so a gate near 0 or 1 needs no relative accuracy.
#define APPROXIMATE_GATES 2

// The compiler may merge these into multiply-adds, unless a number that two loops compute
// must be equal in both.
#ifndef REPEATABLE
INLINE float Add(float a, float b) { return a + b; }
INLINE float Sub(float a, float b) { return a - b; }
INLINE float Mul(float a, float b) { return a * b; }
#endif

#if ACCURACY == EXACT || __CUDA_ARCH__ < 750
INLINE float Sigmoid(float x) { return __fdividef(1, 1 + expf(-x)); }
#else
INLINE float Tanh(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}
INLINE float Exp(float x) {
  constexpr float LOG2_E = 1.44269504f;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * LOG2_E));
  return x;
}
INLINE float Sigmoid(float x) {
  if (ACCURACY == APPROXIMATE_GATES) return 0.5f * Tanh(0.5f * x) + 0.5f;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(1 + Exp(-x)));
  return x;
}
INLINE float Div(float a, float b) {
  asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
INLINE float Log1p(float x) {
  constexpr float SMALL = 0.03f;
  return fabsf(x) < SMALL ? x * (1 + x * (x / 3 - 0.5f)) : __logf(1 + x);
}
#endif

#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

constexpr __device__ int ceil_div(int a, int b) { return (a + b - 1) / b; }
constexpr __device__ int larger(int a, int b) { return a > b ? a : b; }
constexpr __device__ int smaller(int a, int b) { return a < b ? a : b; }

extern __shared__ __align__(128) char shared_memory[];
