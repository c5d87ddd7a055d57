// What the kernels that give a row several threads have in common.

// of_lane returns the value of the lane whose number differs in one bit.
template <int BIT, class T>
INLINE T of_lane(T value) {
  return T(__shfl_xor_sync(~0u, value, BIT));
}

// fold_lanes gives each of LANES neighbours the fold of all their values.
template <class Fold, int LANES, class T>
INLINE T fold_lanes(T value) {
  if constexpr (LANES == 1) {
    return value;
  } else {
    return fold_lanes<Fold, LANES / 2>(Fold::of(value, of_lane<LANES / 2>(value)));
  }
}

// STORE_IF defines a store that takes no branch, which would keep the compiler from overlapping
// the work around it. Only a barrier orders it with the loads.
#define STORE_IF(name, space, address)                                                                                  \
  template <int N, class T>                                                                                             \
  INLINE void name(u32 wanted, T* to, Pack<T, N> values) {                                                              \
    u32 w[4] = {};                                                                                                      \
    memcpy(w, &values, sizeof(values));                                                                                 \
    if (sizeof(values) == 1) asm volatile(IF("st." space ".b8 [%1], %2")::"r"(wanted), address, "r"(w[0]));             \
    if (sizeof(values) == 2) asm volatile(IF("st." space ".b16 [%1], %2")::"r"(wanted), address, "h"(u16(w[0])));       \
    if (sizeof(values) == 4) asm volatile(IF("st." space ".b32 [%1], %2")::"r"(wanted), address, "r"(w[0]));            \
    if (sizeof(values) == 8) asm volatile(IF("st." space ".v2.b32 [%1], {%2, %3}")::"r"(wanted), address, "r"(w[0]), "r"(w[1])); \
    if (sizeof(values) == 16)                                                                                           \
      asm volatile(IF("st." space ".v4.b32 [%1], {%2, %3, %4, %5}")::"r"(wanted), address, "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3])); \
  }
STORE_IF(store_global_if, "global", "l"(to))
STORE_IF(store_shared_if, "shared", "r"(shared_address(to)))

// after returns where a pointer into a source points a turn later.
template <class T>
INLINE T* after(T* p, const Source& source) {
  char* next = reinterpret_cast<char*>(p) + (DESCENDS ? -source.step : source.step);
  __builtin_assume(__isGlobal(next));
  return reinterpret_cast<T*>(next);
}
