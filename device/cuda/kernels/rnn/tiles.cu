// A row's states lie in the registers of DOWN × ACROSS threads, each of which has a tile of
// every matrix and a part of every vector. A block has ROWS rows. It fetches the inputs of
// RUN steps at a time into shared memory, while it works on the run before.

KERNEL __launch_bounds__(DOWN * ACROSS * ROWS, 1) sweep(const GRID_CONSTANT Scan scan) {
  await_inputs();
  Shared& shared = *reinterpret_cast<Shared*>(shared_memory);
  const Seat seat(scan);
  const int steps = scan.steps;
  Fetch fetch;
  fetch.start(seat, shared.runs[0], 0);
  commit_copies();
  Row row;
  row.begin(seat);
  fetch.land(seat, shared.runs[0]);
  ROLLED for (int first = 0, half = 0; first < steps; first += RUN, half = 1 - half) {
    await_copies<0>();
    __syncthreads();
    const bool more = first + RUN < steps;
    if (more) fetch.start(seat, shared.runs[1 - half], first + RUN);
    commit_copies();
    const int count = min(RUN, steps - first);
    ROLLED for (int i = 0; i < count; i++) row.step(seat, shared.runs[half][i], shared.exchanges[(first + i) % 2]);
    if (more) fetch.land(seat, shared.runs[1 - half]);
  }
  row.end(seat);
}
