// A bitonic sort along the middle axis of [outer, n, inner]. Each column is
// padded to a power of two, and all lie end to end in one array of entries.

constexpr int CHUNK = 1024;  // entries that a block sorts in shared memory

// Entries order as the result must: by key, and then by position.
struct alignas(16) Entry {
  u64 key;
  i64 position;
};

INLINE u64 key_of(Wide<T> x) {
  constexpr u64 SIGN = 1ull << 63;
  if constexpr (is_float<Wide<T>>) {
    const u64 bits = from_bits<u64>(x == 0 ? 0.0 : (double)x);
    return x != x ? ~0ull : bits & SIGN ? ~bits : bits | SIGN;
  } else {
    return is_signed<Wide<T>> ? (u64)(i64)x ^ SIGN : (u64)x;
  }
}

// exchange orders the pair at a distance that has the given number. Runs of the
// given length alternate in direction, until one fills a column.
INLINE void exchange(Entry* entries, I origin, I pair, I distance, I run, I padded) {
  const I low = 2 * pair - (pair & (distance - 1));
  const Entry a = entries[low], b = entries[low + distance];
  const bool ascending = run == padded || ((origin + low) & run) == 0;
  if ((a.key != b.key ? a.key < b.key : a.position < b.position) != ascending) entries[low] = b, entries[low + distance] = a;
}

// sort_near makes the exchanges within a chunk, for runs from first_run to
// last_run. The first launch reads x, and the last writes the first
// kept positions of each column to order.
KERNEL sort_near(const T* x, i64* order, Entry* entries, bool descending, I count, I n, I kept, Divisor<I> padded,
                 Divisor<I> inner, I first_run, I last_run) {
  __shared__ Entry chunk[CHUNK];
  const I origin = (I)blockIdx.x * CHUNK;
  // locate returns an entry's element among columns of a length, or -1 past their end.
  auto locate = [&](I entry, I length, I& position) {
    const bool live = entry < count;
    position = peel(entry, padded);
    const I i = peel(entry, inner);
    return live && position < length ? (entry * length + position) * inner.value + i : -1;
  };
  await_inputs();

  for (int k = threadIdx.x; k < CHUNK; k += CHUNK / 2) {
    I position;
    const I at = locate(origin + k, n, position);
    if (first_run > 2) chunk[k] = entries[origin + k];
    else chunk[k] = {at < 0 ? ~0ull : descending ? ~key_of(widen(x[at])) : key_of(widen(x[at])), position};
  }
  for (I run = first_run; run <= last_run; run *= 2)
    for (I distance = min(run, (I)CHUNK) / 2; distance > 0; distance /= 2) {
      __syncthreads();
      exchange(chunk, origin, threadIdx.x, distance, run, padded.value);
    }
  __syncthreads();
  for (int k = threadIdx.x; k < CHUNK; k += CHUNK / 2) {
    I position;
    const I at = locate(origin + k, kept, position);
    if (last_run < padded.value) entries[origin + k] = chunk[k];
    else if (at >= 0) order[at] = chunk[k].position;
  }
}

// sort_far makes the exchanges at one distance of a chunk or more.
KERNEL sort_far(Entry* entries, I distance, I run, I padded) {
  await_inputs();
  exchange(entries, 0, thread_index<I>(), distance, run, padded);
}
