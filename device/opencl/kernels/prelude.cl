// Every kernel is compiled after this file, and after scalar.cl for each of its types.

// A value that two loops compute must be equal in both, for a maximum's gradient to find
// its source. So floats round after each function, unless a kernel calls fma.
#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

typedef char i8;
typedef short i16;
typedef int i32;
typedef long i64;
typedef uchar u8;
typedef ushort u16;
typedef uint u32;
typedef ulong u64;
typedef uchar flag;  // 0 or 1
// 16-bit floats are only a way to store a float, which needs no extension.
typedef ushort f16;
typedef ushort bf16;

#define INLINE static inline __attribute__((always_inline))
#define KERNEL kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void
#define ALIGNED(bytes) __attribute__((aligned(bytes)))
#define UNROLLED _Pragma("unroll")

// OF(Add, float) is Add_float, and PACKED(load, float, 4) is load_float_4.
#define JOIN(a, b) a##b
#define PASTE(a, b) JOIN(a, b)
#define OF(name, type) PASTE(PASTE(name, _), type)
#define PACKED(name, type, n) OF(OF(name, type), n)

// TENSOR declares the parameters of an address, and AT is a pointer to it.
#define TENSOR(name) global u8* name##_buffer, u64 name##_offset
#define AT(type, name) ((global type*)(name##_buffer + name##_offset))
#define PRESENT(name) (name##_buffer != 0)

// A long launch is cut into several, which get_group_id does not count through.
#define GROUP (get_global_id(0) / THREADS)

// The loop generator's words for these are CUDA's.
#define threadIdx ((uint2)((u32)get_local_id(0)))
#define __syncthreads() barrier(CLK_LOCAL_MEM_FENCE)

// A Divisor divides numbers below 2^31 with a multiplication and a shift. peel divides n
// and returns the remainder: the coordinate on its last axis.
typedef struct { i32 value; u32 magic, shift; } Divisor_i32;
typedef struct { i64 value; u32 magic, shift; } Divisor_i64;
#define Divisor OF(Divisor, I)
#define peel(n, divisor) OF(peel, I)(&(n), divisor)

INLINE i32 peel_i32(i32* n, Divisor_i32 d) {
  const i32 whole = *n;
  *n = (mul_hi((u32)whole, d.magic) + whole) >> d.shift;
  return whole - *n * d.value;
}
INLINE i64 peel_i64(i64* n, Divisor_i64 d) {
  const i64 whole = *n;
  *n = whole / d.value;
  return whole - *n * d.value;
}

// last_at_most returns the last place in an ascending list whose entry is at most x.
INLINE int last_at_most(const global u32* list, int length, u32 x) {
  int low = 0;
  for (int n = length; n > 1; n -= n / 2)
    if (list[low + n / 2] <= x) low += n / 2;
  return low;
}

// widen reads a 16-bit float, and narrow rounds to one.
INLINE float widen_f16(f16 x) { return vload_half(0, (const private half*)&x); }
INLINE float widen_bf16(bf16 x) { return as_float((u32)x << 16); }
INLINE f16 narrow_f16(float x) {
  f16 y;
  vstore_half_rte(x, 0, (private half*)&y);
  return y;
}
INLINE bf16 narrow_bf16(float x) {
  const u32 u = as_uint(x);
  return x != x ? 0x7fff : (u + 0x7fff + (u >> 16 & 1)) >> 16;
}

INLINE u32 scramble(u32 x) {
  x = (x ^ x >> 16) * 0x7feb352du;
  x = (x ^ x >> 15) * 0x846ca68bu;
  return x ^ x >> 16;
}
INLINE float Uniform_u32(u64 key, u32 counter) {
  return (scramble(scramble(counter ^ (u32)key) + (u32)(key >> 32)) >> 8) * 0x1p-24f;
}

// TEAM divides a work-group into teams that share results. The members are neighbours if
// adjacent, and otherwise the teams interleave.
#define TEAM(size, adjacent)                                                                     \
  enum { team_SIZE = size, team_COUNT = THREADS / size, team_STRIDE = adjacent ? 1 : team_COUNT }; \
  const int team_index = adjacent ? threadIdx.x / team_SIZE : threadIdx.x % team_COUNT;          \
  const int team_member = adjacent ? threadIdx.x % team_SIZE : threadIdx.x / team_COUNT

// FOLD_TEAM has one member run put with the total of each values[j], always folded in the
// same order: first by a few leaders, and then by one. The whole work-group must reach it,
// with count*THREADS values of dynamic_shared.
#define FOLD_TEAM(fold, type, values, count, put)                                   \
  {                                                                                 \
    enum { LEADERS = team_SIZE >= 128 ? 16 : team_SIZE >= 32 ? 4 : 1 };             \
    local type* slots = (local type*)dynamic_shared + threadIdx.x;                  \
    if (team_SIZE > 1) {                                                            \
      __syncthreads();                                                              \
      UNROLLED for (int j = 0; j < count; j++) slots[j * THREADS] = values[j];      \
      __syncthreads();                                                              \
      if (team_member < LEADERS) FOLD_SLOTS(fold, values, count, LEADERS, team_SIZE) \
    }                                                                               \
    if (LEADERS > 1) {                                                              \
      if (team_member < LEADERS)                                                    \
        UNROLLED for (int j = 0; j < count; j++) slots[j * THREADS] = values[j];    \
      __syncthreads();                                                              \
      if (team_member == 0) FOLD_SLOTS(fold, values, count, 1, LEADERS)             \
    }                                                                               \
    if (team_member == 0) UNROLLED for (int j = 0; j < count; j++) {                \
      const type total = values[j];                                                 \
      put                                                                           \
    }                                                                               \
  }
#define FOLD_SLOTS(fold, values, count, step, end)  \
  for (int other = step; other < end; other += step) \
    UNROLLED for (int j = 0; j < count; j++) values[j] = fold(values[j], slots[j * THREADS + other * team_STRIDE]);
