// The tensors of a scan whose rows have any number of axes. The host defines AXES,
// SOURCES and DESCENDS.

// Source and Scan mirror scanArgs in Go. Strides are in bytes.
struct Source {
  char* base;
  i64 step;
  i64 rows[AXES];
};

struct Scan {
  i64 steps;
  i64 batch;  // the rows that share their weights, which follow one another
  i64 extents[AXES];
  Source sources[SOURCES];
};

// Cursor points to a row's part of each source at time 0.
struct Cursor {
  const Scan& scan;
  char* first[SOURCES];
  u32 later = 0;  // a bit for each axis on which the row is not the first

  INLINE Cursor(const Scan& scan, u32 row) : scan(scan) {
    UNROLL for (int i = 0; i < SOURCES; i++) first[i] = scan.sources[i].base;
    UNROLL for (int axis = AXES - 1; axis >= 0; axis--) {
      const u32 extent = scan.extents[axis], along = row % extent;
      row /= extent;
      later |= u32(along > 0) << axis;
      UNROLL for (int i = 0; i < SOURCES; i++) first[i] += along * scan.sources[i].rows[axis];
    }
  }

  // leads reports whether the row is the first of those that differ only on some axes.
  INLINE bool leads(u32 axes) const { return (later & axes) == 0; }

  // of returns the part at a turn, or the last one's if the turn is past it.
  template <class T, int ALIGNMENT>
  INLINE T* of(int source, int turn) const {
    const int last = scan.steps - 1, t = DESCENDS ? max(last - turn, 0) : min(turn, last);
    char* p = first[source] + t * scan.sources[source].step;
    __builtin_assume(__isGlobal(p));
    return static_cast<T*>(__builtin_assume_aligned(p, ALIGNMENT));
  }
};
