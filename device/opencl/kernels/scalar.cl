// The IR's functions of scalars, under their names there, for one type T of so many BYTES.

#define FN(name) OF(name, T)

#if BYTES == 1
#define WORD uchar
#elif BYTES == 2
#define WORD ushort
#elif BYTES == 4
#define WORD uint
#else
#define WORD ulong
#endif

INLINE T FN(from_bits)(u64 bits) {
  union { WORD word; T value; } u;
  u.word = bits;
  return u.value;
}

// A pack is n neighbours that move to and from memory together, as one aligned word.
#define DECLARE_PACK(n, Word)                                                                \
  typedef struct { T at[n]; } PACKED(Pack, T, n);                                            \
  INLINE PACKED(Pack, T, n) PACKED(load, T, n)(const global T* p) {                          \
    union { Word word; PACKED(Pack, T, n) pack; } u;                                         \
    u.word = *(const global Word*)p;                                                         \
    return u.pack;                                                                           \
  }                                                                                          \
  INLINE void PACKED(store, T, n)(global T* p, PACKED(Pack, T, n) x) {                       \
    union { Word word; PACKED(Pack, T, n) pack; } u;                                         \
    u.pack = x;                                                                              \
    *(global Word*)p = u.word;                                                               \
  }                                                                                          \
  INLINE PACKED(Pack, T, n) PACKED(load_strided, T, n)(const global T* p, i64 stride) {      \
    PACKED(Pack, T, n) x;                                                                    \
    UNROLLED for (int j = 0; j < n; j++) x.at[j] = p[j * stride];                            \
    return x;                                                                                \
  }                                                                                          \
  INLINE void PACKED(store_strided, T, n)(global T* p, i64 stride, PACKED(Pack, T, n) x) {   \
    UNROLLED for (int j = 0; j < n; j++) p[j * stride] = x.at[j];                            \
  }                                                                                          \
  INLINE PACKED(Pack, T, n) PACKED(load_local, T, n)(const local T* p) {                     \
    PACKED(Pack, T, n) x;                                                                    \
    UNROLLED for (int j = 0; j < n; j++) x.at[j] = p[j];                                     \
    return x;                                                                                \
  }
DECLARE_PACK(1, T)
DECLARE_PACK(2, PASTE(WORD, 2))
DECLARE_PACK(4, PASTE(WORD, 4))
DECLARE_PACK(8, PASTE(WORD, 8))

#if IS_FLAG
INLINE T FN(Cast)(bool a) { return a; }
#elif IS_HALF
INLINE float FN(Cast)(float a) { return FN(widen)(FN(narrow)(a)); }
#else
INLINE T FN(Cast)(T a) { return a; }
#endif

#if !IS_HALF
INLINE T FN(widen)(T a) { return a; }
INLINE T FN(narrow)(T a) { return a; }
INLINE T FN(Replace)(T old, T update) { return update; }
INLINE T FN(Select)(flag condition, T a, T b) { return condition ? a : b; }
INLINE flag FN(Equal)(T a, T b) { return a == b; }
INLINE flag FN(Less)(T a, T b) { return a < b; }
INLINE flag FN(LessEqual)(T a, T b) { return a <= b; }
INLINE T FN(Max)(T a, T b) { return a > b || a != a ? a : b; }
INLINE T FN(Min)(T a, T b) { return a < b || a != a ? a : b; }
INLINE T FN(ReLU)(T a) { return FN(Max)(a, 0); }
INLINE T FN(Sign)(T a) { return a > 0 ? (T)1 : a < 0 ? (T)-1 : a; }

// Running is one work-item's fold of many values.
typedef struct { T total, excess; } FN(Running);
INLINE FN(Running) FN(running)(T start) {
  const FN(Running) r = {start, 0};
  return r;
}
#endif

#if IS_FLOAT && !IS_HALF
INLINE T FN(Add)(T a, T b) { return a + b; }
INLINE T FN(Sub)(T a, T b) { return a - b; }
INLINE T FN(Mul)(T a, T b) { return a * b; }
INLINE T FN(Div)(T a, T b) { return a / b; }
INLINE T FN(Rem)(T a, T b) { return fmod(a, b); }
INLINE T FN(Pow)(T a, T b) { return b == 2 ? a * a : pow(a, b); }
INLINE T FN(Neg)(T a) { return -a; }
INLINE T FN(Sigmoid)(T a) { return 1 / (1 + exp(-a)); }

#define LIBRARY(Name, name) INLINE T FN(Name)(T a) { return name(a); }
LIBRARY(Abs, fabs) LIBRARY(Floor, floor) LIBRARY(Ceil, ceil) LIBRARY(Round, rint) LIBRARY(Sqrt, sqrt)
LIBRARY(Exp, exp) LIBRARY(Expm1, expm1) LIBRARY(Log, log) LIBRARY(Log1p, log1p)
LIBRARY(Tanh, tanh) LIBRARY(Erf, erf) LIBRARY(Sin, sin) LIBRARY(Cos, cos) LIBRARY(Tan, tan)
LIBRARY(Asin, asin) LIBRARY(Acos, acos) LIBRARY(Atan, atan) LIBRARY(Sinh, sinh) LIBRARY(Cosh, cosh)
LIBRARY(Asinh, asinh) LIBRARY(Acosh, acosh) LIBRARY(Atanh, atanh)

INLINE u64 FN(top_bits)(T a) { return (u64)PASTE(as_, WORD)(a) << (64 - 8 * BYTES); }

// This carries a sum's rounding error along, by Kahan's method, so that it does not drift.
INLINE FN(Running) FN(add_minding_errors)(FN(Running) r, T x) {
  const T term = x - r.excess;
  const T next = r.total + term;
  const T error = (next - r.total) - term;
  r.excess = isfinite(error) ? error : 0;  // an infinite total must not become NaN
  r.total = next;
  return r;
}
#endif

#if !IS_FLOAT
#if BYTES == 8
#define WRAPPING u64
#else
#define WRAPPING u32
#endif
INLINE T FN(Add)(T a, T b) { return (WRAPPING)a + (WRAPPING)b; }
INLINE T FN(Sub)(T a, T b) { return (WRAPPING)a - (WRAPPING)b; }
INLINE T FN(Mul)(T a, T b) { return (WRAPPING)a * (WRAPPING)b; }
INLINE T FN(Neg)(T a) { return FN(Sub)(0, a); }
INLINE T FN(Abs)(T a) { return abs(a); }
INLINE T FN(Div)(T a, T b) { return b == 0 ? 0 : IS_SIGNED && b == (T)-1 ? FN(Neg)(a) : a / b; }
INLINE T FN(Rem)(T a, T b) { return b == 0 || (IS_SIGNED && b == (T)-1) ? 0 : a % b; }
INLINE T FN(Pow)(T a, T b) {
  if (b < 0) return a == 1 ? 1 : a == (T)-1 ? (b & 1 ? a : 1) : 0;
  T power = 1;
  for (; b != 0; b >>= 1, a = FN(Mul)(a, a))
    if (b & 1) power = FN(Mul)(power, a);
  return power;
}
INLINE T FN(Not)(T a) { return IS_FLAG ? !a : ~a; }
INLINE T FN(And)(T a, T b) { return a & b; }
INLINE T FN(Or)(T a, T b) { return a | b; }
INLINE T FN(Xor)(T a, T b) { return a ^ b; }
INLINE T FN(Shl)(T a, T b) { return (u64)b < 8 * BYTES ? (WRAPPING)a << b : 0; }
INLINE T FN(Shr)(T a, T b) { return (u64)b < 8 * BYTES ? a >> b : IS_SIGNED ? a >> (8 * BYTES - 1) : 0; }
#undef WRAPPING
#endif

#undef WORD
