// Folds whose totals all threads of a row go on with. A row has a team in each of the BLOCKS
// of a cluster.

template <int BLOCKS> INLINE void cluster_arrive() {
  if constexpr (BLOCKS > 1) asm volatile("barrier.cluster.arrive;" ::: "memory");
}
template <int BLOCKS> INLINE void cluster_wait() {
  if constexpr (BLOCKS > 1) asm volatile("barrier.cluster.wait;" ::: "memory");
}

// in_block returns where a place in shared memory lies in a block of the cluster.
template <int BLOCKS, class T> INLINE T* in_block(T* place, int block) {
  if constexpr (BLOCKS > 1) asm("mapa.u64 %0, %0, %1;" : "+l"(place) : "r"(block));
  return place;
}

// share replaces each value with the row's total. Beside what Team::fold needs, it takes
// BLOCKS*N*COUNT values of dynamic shared memory at an offset, which no other call may use.
// All blocks must have started.
template <class Team, int BLOCKS, class Fold, int N, class T> INLINE void share(T (&values)[N], int offset) {
  if constexpr (BLOCKS == 1 && Team::WARPS == 1) {
    Team::template fold<Fold>(values, [](int, T) {});  // within a warp, every member gets the totals
  } else {
    T* totals = (T*)((u8*)dynamic_shared + offset) + Team::index() * N;
    Team::template fold<Fold>(values, [&](int j, T total) {
#pragma unroll
      for (int block = 0; block < BLOCKS; block++)
        *in_block<BLOCKS>(totals + blockIdx.x % BLOCKS * Team::COUNT * N + j, block) = total;
    });
    cluster_arrive<BLOCKS>();
    cluster_wait<BLOCKS>();
    if constexpr (BLOCKS == 1) __syncthreads();
#pragma unroll
    for (int j = 0; j < N; j++) {
      values[j] = totals[j];
#pragma unroll
      for (int block = 1; block < BLOCKS; block++) values[j] = Fold::of(values[j], totals[block * Team::COUNT * N + j]);
    }
  }
}
