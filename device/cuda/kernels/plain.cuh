// CUDA's words for the kernels of package plain.

#define ADDRESS(type, name) type* name
#define AT(type, name) name
#define FLAG bool
#define DIVISOR Divisor<I>

typedef Wide<T> W;
#define WIDEN(x) widen(x)
#define NARROW(x) narrow<T>(x)
#define ORDERED_BITS(x) from_bits<u64>(x == 0 ? 0.0 : (double)x)

#define PACK(type) Pack<type, V>
#define ZEROS(type) (Pack<type, V>{})
#define LOAD(type, p) load<V>(p)
#define STORE(type, p, x) store(p, x)

#define THREAD thread_index<I>()
#define BLOCK blockIdx.x
#define MEMBER threadIdx.x

#define SHARED __shared__
#define IN_SHARED
#define IN_TENSOR
#define ALIGNED(bytes) alignas(bytes)
#define UNROLLED _Pragma("unroll")

// each calls f(0) to f(N-1), without a loop if there are few.
template <int N, class F> INLINE void each(F f) {
#pragma unroll(N <= 3 ? N : 1)
  for (int k = 0; k < N; k++) f(k);
}
#define REPEAT(k, n) each<n>([&](int k)
#define END );
