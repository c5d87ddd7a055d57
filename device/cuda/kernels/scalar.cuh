// The IR's functions of scalars, under their names there.

// Unsigned<T> is where arithmetic on the integer T wraps.
template <int BYTES> struct Wrapping { typedef u32 type; };
template <> struct Wrapping<8> { typedef u64 type; };
template <class T> using Unsigned = typename Wrapping<sizeof(T)>::type;

template <class T> constexpr bool is_float = T(0.5) != T(0) && sizeof(T) > 1;
template <class T> constexpr bool is_signed = T(-1) < T(0);

// Floats round after each function, and are never merged into a multiply-add: a
// value that two loops compute must be equal in both, for a maximum's gradient
// to find its source.
#define ARITHMETIC(Name, name, op)                                                      \
  template <class T> INLINE T Name(T a, T b) { return (Unsigned<T>)a op(Unsigned<T>) b; } \
  template <> INLINE float Name(float a, float b) { return __f##name##_rn(a, b); }      \
  template <> INLINE double Name(double a, double b) { return __d##name##_rn(a, b); }
ARITHMETIC(Add, add, +) ARITHMETIC(Sub, sub, -) ARITHMETIC(Mul, mul, *)

template <class T> INLINE T Neg(T a) { if constexpr (is_float<T>) return -a; else return Sub<T>(0, a); }

template <class T> INLINE T Div(T a, T b) {
  if constexpr (is_float<T>) return a / b;
  else return b == 0 ? 0 : is_signed<T> && b == T(-1) ? Neg(a) : a / b;
}
template <class T> INLINE T Rem(T a, T b) {
  if constexpr (is_float<T>) return fmod(a, b);
  else return b == 0 || (is_signed<T> && b == T(-1)) ? 0 : a % b;
}
template <class T> INLINE T Pow(T a, T b) {
  if constexpr (is_float<T>) {
    return b == 2 ? Mul(a, a) : pow(a, b);
  } else {
    if (is_signed<T> && b < T(1) && b != 0) return a == 1 ? 1 : a == T(-1) ? (b & 1 ? a : 1) : 0;
    T power = 1;
    for (; b != 0; b >>= 1, a = Mul(a, a))
      if (b & 1) power = Mul(power, a);
    return power;
  }
}

template <class T> INLINE T Max(T a, T b) { return a > b || a != a ? a : b; }
template <class T> INLINE T Min(T a, T b) { return a < b || a != a ? a : b; }
#if __CUDA_ARCH__ >= 800
template <> INLINE float Max(float a, float b) { asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
template <> INLINE float Min(float a, float b) { asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
#endif

template <class T> INLINE T ReLU(T a) { return Max<T>(a, 0); }
template <class T> INLINE T Sign(T a) { return a > T(0) ? T(1) : a != T(0) && a == a ? T(-1) : a; }
template <class T> INLINE T Abs(T a) { if constexpr (is_float<T>) return fabs(a); else return a > T(0) ? a : Neg(a); }

template <class T> INLINE T Not(T a) { return ~a; }
template <> INLINE bool Not(bool a) { return !a; }
template <class T> INLINE T And(T a, T b) { return a & b; }
template <class T> INLINE T Or(T a, T b) { return a | b; }
template <class T> INLINE T Xor(T a, T b) { return a ^ b; }
template <class T> INLINE T Shl(T a, T b) { return (u64)b < 8 * sizeof(T) ? (Unsigned<T>)a << b : 0; }
template <class T> INLINE T Shr(T a, T b) { return (u64)b < 8 * sizeof(T) ? a >> b : is_signed<T> ? a >> (8 * sizeof(T) - 1) : 0; }

template <class T> INLINE bool Equal(T a, T b) { return a == b; }
template <class T> INLINE bool Less(T a, T b) { return a < b; }
template <class T> INLINE bool LessEqual(T a, T b) { return a <= b; }
template <class T> INLINE T Select(bool condition, T a, T b) { return condition ? a : b; }
template <class To, class T> INLINE Wide<To> Cast(T a) { return widen(narrow<To>((Wide<To>)a)); }

#define LIBRARY(Name, name) template <class T> INLINE T Name(T a) { return name(a); }
LIBRARY(Floor, floor) LIBRARY(Ceil, ceil) LIBRARY(Round, rint) LIBRARY(Sqrt, sqrt)
LIBRARY(Exp, exp) LIBRARY(Expm1, expm1) LIBRARY(Log, log) LIBRARY(Log1p, log1p)
LIBRARY(Tanh, tanh) LIBRARY(Erf, erf) LIBRARY(Sin, sin) LIBRARY(Cos, cos) LIBRARY(Tan, tan)
LIBRARY(Asin, asin) LIBRARY(Acos, acos) LIBRARY(Atan, atan) LIBRARY(Sinh, sinh) LIBRARY(Cosh, cosh)
LIBRARY(Asinh, asinh) LIBRARY(Acosh, acosh) LIBRARY(Atanh, atanh)
template <class T> INLINE T Sigmoid(T a) { return 1 / (1 + exp(-a)); }

INLINE u32 mix(u32 x) {
  x = (x ^ x >> 16) * 0x7feb352d;
  x = (x ^ x >> 15) * 0x846ca68b;
  return x ^ x >> 16;
}
INLINE float Uniform(u64 key, u32 counter) {
  return (mix(mix(counter ^ (u32)key) + (u32)(key >> 32)) >> 8) * (1.0f / (1 << 24));
}

template <class T> INLINE T highest() {
  if constexpr (is_float<T>) return INF;
  else return is_signed<T> ? (T)(~0ull >> (65 - 8 * sizeof(T))) : (T)~0ull;
}
template <class T> INLINE T lowest() {
  if constexpr (is_float<T>) return -INF;
  else return Not(highest<T>());
}

// A fold is a function with the value that it starts from.
#define FOLD(Name, start)                                        \
  struct Fold##Name {                                            \
    template <class T> static INLINE T identity() { return start; } \
    template <class T> static INLINE T of(T a, T b) { return Name(a, b); } \
  };
FOLD(Add, T(0)) FOLD(Mul, T(1)) FOLD(Max, lowest<T>()) FOLD(Min, highest<T>())
