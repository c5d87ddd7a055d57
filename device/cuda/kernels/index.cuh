// Index arithmetic and wide memory access, for all kernels but the recurrent.

// Divisor divides numbers below 2^31 with a multiplication and a shift.
template <class I> struct Divisor { I value; u32 magic, shift; };

// peel divides n and returns the remainder: the coordinate on its last axis.
INLINE i32 peel(i32& n, const Divisor<i32>& d) {
  i32 whole = n;
  n = (__umulhi(n, d.magic) + n) >> d.shift;
  return whole - n * d.value;
}
INLINE i64 peel(i64& n, const Divisor<i64>& d) {
  i64 whole = n;
  n /= d.value;
  return whole - n * d.value;
}

template <class I> INLINE I thread_index() { return (I)blockIdx.x * blockDim.x + threadIdx.x; }

template <class To, class From> INLINE To from_bits(From bits) {
  To value;
  memcpy(&value, &bits, sizeof(To));
  return value;
}

template <int BYTES> struct Word { typedef Pack<uint4, BYTES / 16> type; };
template <> struct Word<1> { typedef u8 type; };
template <> struct Word<2> { typedef u16 type; };
template <> struct Word<4> { typedef u32 type; };
template <> struct Word<8> { typedef uint2 type; };
template <> struct Word<16> { typedef uint4 type; };

// load and store move N aligned neighbours in as few instructions as can be.
template <int N, class T> INLINE Pack<T, N> load(const T* p) {
  return from_bits<Pack<T, N>>(*(const typename Word<sizeof(T) * N>::type*)p);
}
template <int N, class T> INLINE void store(T* p, const Pack<T, N>& x) {
  typedef typename Word<sizeof(T) * N>::type W;
  *(W*)p = from_bits<W>(x);
}

// These forms take any stride.
template <int N, class T, class I> INLINE Pack<T, N> load(const T* p, I stride) {
  Pack<T, N> x;
#pragma unroll
  for (int j = 0; j < N; j++) x.at[j] = p[j * stride];
  return x;
}
template <int N, class T, class I> INLINE void store(T* p, I stride, const Pack<T, N>& x) {
#pragma unroll
  for (int j = 0; j < N; j++) p[j * stride] = x.at[j];
}
