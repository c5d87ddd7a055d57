// How the blocks of a scan that stops agree, after each step, whether any row goes on. A block
// whose own row does only says so. The others wait until one has, or all have said no.

struct Votes {
  u32 reached;  // the most steps after which a row has gone on
  u32 noes[1];  // for each step

  INLINE bool any_goes_on(bool own, int turn) {
    if (own) {
      if (threadIdx.x == 0) atomicMax(&reached, turn + 1);
      return true;
    }
    bool other = false;
    if (threadIdx.x == 0) {
      atomicAdd(noes + turn, 1);
      const volatile u32 *steps = &reached, *count = noes + turn;
      while (!(other = *steps > turn) && *count < gridDim.x * gridDim.y) {}
    }
    return __syncthreads_or(other);
  }
};
