// Every kernel is compiled after this file. Users have no toolkit, so there
// are no headers to include.

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

#define INLINE __device__ __forceinline__
#define KERNEL extern "C" __global__ void
#if __CUDA_ARCH__ >= 700
#define GRID_CONSTANT __grid_constant__
#else
#define GRID_CONSTANT
#endif
#define INF __int_as_float(0x7f800000)

// 16-bit floats are only a way to store a float: widen reads one, and narrow
// rounds to one. Both leave other types as they are.
struct f16 { u16 bits; };
struct bf16 { u16 bits; };

template <class T> INLINE T widen(T x) { return x; }
INLINE float widen(bf16 x) { return __uint_as_float((u32)x.bits << 16); }
INLINE float widen(f16 x) {
  float y;
  asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x.bits));
  return y;
}

// Wide<T> is the type that arithmetic on T is done in.
template <class T> using Wide = decltype(widen(T()));

template <class T> INLINE T narrow(Wide<T> x) { return x; }
template <> INLINE f16 narrow<f16>(float x) {
  f16 y;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y.bits) : "f"(x));
  return y;
}
template <> INLINE bf16 narrow<bf16>(float x) {
  bf16 y;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(y.bits) : "f"(x));
#else
  u32 u = __float_as_uint(x);
  y.bits = x != x ? 0x7fff : (u + 0x7fff + (u >> 16 & 1)) >> 16;
#endif
  return y;
}

// Pack is N neighbours that move to and from memory together.
template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
  T at[N];
};

// A kernel that is launched early calls this in every thread before it touches
// global memory. It waits for the kernels ahead, and lets those behind start
// up to their own call.
INLINE void await_inputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}
