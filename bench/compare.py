#!/usr/bin/env python3
"""Time Volute beside its peer, in one run, and print a Markdown table.

  compare.py cuda [WORKLOAD...]   beside PyTorch's best mode, and JAX's for some cells; each side takes
                                  its faster 16-bit type
  compare.py cpu [WORKLOAD...]    beside PyTorch, in float32
  compare.py onnx FOLDER...       beside ONNX Runtime on the CPU; each folder holds model.onnx and
                                  test_data_set_0/input_N.pb

The name "cells" stands for the cells written with ops.Scan, and "literature" and "further" for more of them.
"architectures" stands for the convolutional and attending models, and "attention" for that op alone.
"serving" stands for the workloads of whole calls, which are always in float32.
With --save RUN it also writes a file that "report.py --merge TABLE RUN" puts into the docs. JAX's
rows go into a second file, whose stem ends in "-jax".
"""
import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from report import comparison

HERE = Path(__file__).resolve().parent
RECURRENT = ["char-lstm", "word-lstm", "speech-bilstm", "speech-bilstm-ragged", "gru-infer"]
CONVOLUTIONAL = ["fashion-cnn", "resnet18-train", "resnet18-infer"]
ON_A_CPU = ["char-lstm", "word-lstm", "gru-infer", "fashion-cnn", "resnet18-infer"]
CELLS = ["builtin-lstm", "scan-lstm", "ln-lstm", "min-gru", "seq2seq"]
LITERATURE = ["gatewise-gru", "slstm", "lem", "sru", "selective-scan", "mlstm", "conv-lstm"]
FURTHER = ["peephole-lstm", "indrnn", "rwkv", "rg-lru", "highway", "cfc", "delta-rule", "on-lstm", "fast-weights", "conv-gru"]
SERVING = ["tagger-fixed", "tagger-varied", "gru-batch", "gru-streams"]
MODELS = ["mobilenet-v2", "resnet50", "efficientnet-b0", "convnext-tiny", "unet", "transformer", "conformer"]
ARCHITECTURES = [name + suffix for name in MODELS for suffix in ("", "-infer", "-infer-64")]
ATTENTION = ["attention-short", "attention-long", "attention-infer", "attention-step"]
GROUPS = {"serving": SERVING, "cells": CELLS, "literature": LITERATURE, "further": FURTHER,
          "architectures": ARCHITECTURES, "attention": ATTENTION}
IN_JAX = ["scan-lstm", "ln-lstm", "min-gru"]

failures = []


def fail(command):
    """Notes a failure. The other workloads still run, and the exit status tells of it."""
    failures.append(f"failed: {' '.join(map(str, command))}")
    print(failures[-1], file=sys.stderr, flush=True)


def run(*command, needed=True):
    """Returns the JSON objects that a command prints, each with the process's peak memory."""
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True)
    lines = process.stdout.readlines()
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        fail(command)
        if needed:
            sys.exit(1)
    print(*lines, sep="", end="", file=sys.stderr, flush=True)
    return [json.loads(line) | {"resident_mib": usage.ru_maxrss / 1024} for line in lines]


def torch_peer(*args):
    return run(sys.executable, HERE / "torch_peer.py", *args)


def row(name, ours, peer, our_memory, peer_memory):
    figures = {"volute_ms": ours["median_ms"], "peer_ms": peer["median_ms"], "speedup": peer["median_ms"] / ours["median_ms"],
               "volute_mib": our_memory, "peer_mib": peer_memory}
    figures |= {key: ours[key] for key in ("gflop", "gb") if key in ours}
    return {"name": name} | {key: float(f"{value:.5g}") for key, value in figures.items()}


def precisions(name, args):
    return ["f32"] if name in SERVING else args.precisions.split(",")


def gpu_peers(name, args):
    """Yields each peer of a workload with a command, for each precision and mode that may be its best."""
    if name in SERVING:
        modes = ["eager"]
    elif name in CONVOLUTIONAL + ARCHITECTURES:
        modes = ["graph", "compile"]
    else:
        modes = ["graph" if name in [*RECURRENT, *ATTENTION, "builtin-lstm"] else "compile"]
    for precision, mode in itertools.product(precisions(name, args), modes):
        yield "PyTorch", [HERE / "torch_peer.py", "cuda", name, "--precisions", precision, "--modes", mode]
    if name in IN_JAX and "16" in args.precisions:
        yield "JAX", [HERE / "jax_peer.py", "cuda", name]


def compiled_together(commands):
    """Lets peers compile at once, and then times each alone. Returns their results, with None for a failure."""
    # Each would otherwise start a compiler on every core.
    shared = {"TORCHINDUCTOR_COMPILE_THREADS": "1", "OMP_NUM_THREADS": "1"} if len(commands) > 1 else {}
    processes = [subprocess.Popen([sys.executable, *command, "--pause"], stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                                  text=True, env=os.environ | shared) for command in commands]
    for process in processes:
        while process.stdout.readline().strip():
            pass
    results = []
    for process in processes:
        line = process.communicate("\n")[0]
        print(line, end="", file=sys.stderr, flush=True)
        if not line:
            fail(process.args)
        results.append(json.loads(line) if line else None)
    return results


def fastest(results):
    return min(results, key=lambda r: r["median_ms"])


def on_gpu(args):
    names = args.names or RECURRENT + CONVOLUTIONAL + CELLS
    ours = []
    for name in names:
        profiled = [] if name in SERVING else ["--trace", os.devnull]  # for a step's arithmetic and bytes
        for precision in precisions(name, args):
            ours += run(args.volute, "bench", "--json", *profiled, "--device", "cuda", "--precision", precision, name, needed=False)
    # PyTorch cannot capture new lengths, so its time for fixed ones stands for both.
    fixed = {name: name.removesuffix("-ragged") for name in names}
    peers = [peer for name in dict.fromkeys(fixed.values()) for peer in gpu_peers(name, args)]
    theirs = {}
    for start in range(0, len(peers), args.jobs):
        labels, commands = zip(*peers[start:start + args.jobs])
        for peer, result in zip(labels, compiled_together(commands)):
            if result:
                theirs.setdefault((peer, result["name"]), []).append(result)
    for peer, name in itertools.product(["PyTorch", "JAX"], names):
        we = [r for r in ours if r["name"] == name]
        they = theirs.get((peer, fixed[name]))
        if we and they:
            yield peer, row(name, fastest(we), fastest(they), fastest(we)["steady_mib"], min(r["memory_mib"] for r in they))


def in_turns(name, rounds, ours, theirs):
    """Runs both sides alternately, so that a busy spell cannot fall on one alone."""
    results = [(ours()[0], theirs()[0]) for _ in range(rounds)]
    we, they = (sorted(side, key=lambda r: r["median_ms"])[rounds // 2] for side in zip(*results))
    our_memory, peer_memory = (max(r["resident_mib"] for r in side) for side in zip(*results))
    return row(name, we, they, our_memory, peer_memory)


def on_cpu(args):
    for name in args.names or ON_A_CPU + CELLS:
        yield "PyTorch", in_turns(name, args.rounds, lambda: run(args.volute, "bench", "--json", "--device", "cpu", name),
                                  lambda: torch_peer("cpu", name))


def on_onnx(args):
    # A child's peak memory starts from its parent's, so this process loads no model itself.
    peer = [sys.executable, HERE / "ort_peer.py"]
    for folder in map(Path, args.names):
        inputs = [f"--input={name}={path}" for name, path in run(*peer, folder)[0]["inputs"].items()]
        ours = [args.volute, "bench", "--json", "--device", "cpu", *inputs, folder / "model.onnx"]
        with tempfile.TemporaryDirectory() as cache:
            os.environ["VOLUTE_CACHE"] = cache  # the first round tunes, and its memory counts
            yield "ONNX Runtime", in_turns(folder.name, args.rounds, lambda: run(*ours), lambda: run(*peer, folder))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=["cuda", "cpu", "onnx"])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--volute", help="a built volute command; by default it is built with go")
    parser.add_argument("--precisions", default="f16,bf16", help="on a GPU")
    parser.add_argument("--jobs", type=int, default=1, help="on a GPU, how many peers compile at once; each is timed alone")
    parser.add_argument("--rounds", type=int, default=3, help="on a CPU; the median round counts")
    parser.add_argument("--save", type=Path, metavar="RUN", help="a file for the rows, as JSON")
    args = parser.parse_intermixed_args()
    if args.kind == "onnx" and not args.names:
        parser.error("onnx needs at least one folder")
    if args.kind != "onnx":
        args.names = [name for group in args.names for name in GROUPS.get(group, [group])]
    with tempfile.TemporaryDirectory() as folder:
        if not args.volute:
            args.volute = Path(folder) / "volute"
            subprocess.run(["go", "build", "-o", args.volute, "./cmd/volute"], cwd=HERE.parent, check=True)
        tables = {}
        for peer, result in {"cuda": on_gpu, "cpu": on_cpu, "onnx": on_onnx}[args.kind](args):
            tables.setdefault(peer, []).append(result)
    print(*(comparison(peer, rows) for peer, rows in tables.items()), sep="\n", end="")
    if args.save:
        for peer, rows in tables.items():
            path = args.save.with_stem(args.save.stem + "-jax") if peer == "JAX" else args.save
            path.write_text(json.dumps({"peer": peer, "rows": rows}), encoding="utf-8")
    if failures:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    main()
