"""How the peers are timed, and how they take turns."""
import statistics
import sys
import time

GPU_BURST = 10


def median_ms(step, wait, burst):
    times, deadline = [], time.perf_counter() + 0.4
    while len(times) < 9 or time.perf_counter() < deadline:
        wait()
        start = time.perf_counter()
        for _ in range(burst):
            step()
        wait()
        times.append((time.perf_counter() - start) * 1e3 / burst)
    return statistics.median(times[len(times) // 4:])  # the first quarter warms up


def add_pause_flag(parser):
    parser.add_argument("--pause", action="store_true",
                        help="when a step is compiled, print an empty line, and read a line before timing it")


def pause():
    """Lets compare.py compile many peers at once and then time each alone."""
    print(flush=True)
    sys.stdin.readline()
