// SHARE_TEAM is FOLD_TEAM that leaves the totals in the values of every member.
#define SHARE_TEAM(fold, type, values, count)                                                   \
  if (team_SIZE > 1) {                                                                          \
    local type* totals = (local type*)dynamic_shared + threadIdx.x - team_member * team_STRIDE; \
    FOLD_TEAM(fold, type, values, count, totals[j * THREADS] = total;)                          \
    __syncthreads();                                                                            \
    UNROLLED for (int j = 0; j < count; j++) values[j] = totals[j * THREADS];                   \
  }
