// What all of attention's kernels know of a call.
//
//   T, BIAS                   the types of the vectors and of the bias
//   WIDTH, VALUE_WIDTH        the vectors' lengths
//   BIASED, MASKED, DROPS     which operands are present
//   BIAS_VARIES, MASK_VARIES  whether those differ from query to query
//   CAUSAL, BARE, GUARDS      as in the op
//   UNSCALED                  scores stay bare products until they are exponentiated

INLINE float power_of_two(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// The peak of a query that sees no key is 0.
INLINE float finite_peak(float peak) { return peak == -INF ? 0 : peak; }

struct Strides {
  i64 row, head, step;
  INLINE i64 at(int r, int h, int s) const { return r * row + h * head + s * step; }
};

struct Call {
  const T *query, *key, *value;
  const BIAS* bias;
  const bool* mask;
  const i32* lengths;
  const u64* stream;
  const u32* counters;
  Strides in_query, in_key, in_value, in_bias, in_mask;
  i32 batch, queries, keys, heads, group;  // a group of heads shares a key head
  u32 least_kept;                          // of dropout's numbers, in 32 bits
  float scale, fill, kept_scale;

  INLINE int length(int row) const { return lengths ? min(max(lengths[row], 0), keys) : keys; }
  // These number the queries as the output does, and as the counters do.
  INLINE i64 vector(int row, int head, int q) const { return ((i64)row * queries + q) * heads + head; }
  INLINE i64 by_head(int row, int head, int q) const { return ((i64)row * heads + head) * queries + q; }
  // The factor that makes a difference of scores a power of two.
  INLINE float to_exponent() const { return (UNSCALED ? scale : 1) * 1.44269504089f; }
  // The factor that moves sums from below one peak to below a higher one.
  INLINE float decay(float from, float to) const { return power_of_two((from - finite_peak(to)) * to_exponent()); }
};

INLINE float in_tf32(float x) {
  u32 rounded;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(x));
  return __uint_as_float(rounded);
}

// A query's weight for a key is power_of_two((score - peak) * to_exponent + shift). One sum of
// the two would lose the shift where all keys have a large penalty.
struct alignas(8) Softmax { float peak, shift; };

// Reserve is what the gradient needs, or null. Where a query looks mostly at one key, its gradient is
// a small difference from a sum over the output. So what rounding took from a 16-bit output is kept too.
struct Reserve {
  Softmax* softmaxes;
  T* remainders;
};

INLINE float remainder_of(float x) { return x - widen(narrow<T>(x)); }

INLINE Softmax softmax_of(float peak, float total) { return {finite_peak(peak), total == 0 ? 0 : -log2f(total)}; }

// normalizer returns the factor of a query's weighted sum.
INLINE float normalizer(const Call& c, int length, float total) {
  if (total != 0) return __fdividef(c.kept_scale, total);
  return GUARDS || length == 0 ? 0 : INF - INF;
}

// The gradient's kernels find these facts of each head's queries in so many arrays, each padded
// to whole tiles.
enum Fact { PEAK, SHIFT, MEAN, COUNTER, FACTS };
