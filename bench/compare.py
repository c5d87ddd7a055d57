#!/usr/bin/env python3
"""Time Volute beside its peer, in one run, and print a Markdown table.

  compare.py cuda [WORKLOAD...]   beside PyTorch's best mode; each side takes its faster 16-bit type
  compare.py cpu [WORKLOAD...]    beside PyTorch, in float32
  compare.py onnx FOLDER...       beside ONNX Runtime on the CPU; each folder holds model.onnx and
                                  test_data_set_0/input_N.pb

With --save RUN it also writes a file that "report.py --merge TABLE RUN" puts into the docs.
"""
import argparse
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


def run(*command):
    """Returns the JSON objects that a command prints, each with the process's peak memory."""
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True)
    lines = process.stdout.readlines()
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"failed: {' '.join(map(str, command))}")
    print(*lines, sep="", end="", file=sys.stderr, flush=True)
    return [json.loads(line) | {"resident_mib": usage.ru_maxrss / 1024} for line in lines]


def torch_peer(*args):
    return run(sys.executable, HERE / "torch_peer.py", *args)


def row(name, ours, peer, our_memory, peer_memory):
    figures = {"volute_ms": ours["median_ms"], "peer_ms": peer["median_ms"], "speedup": peer["median_ms"] / ours["median_ms"],
               "volute_mib": our_memory, "peer_mib": peer_memory}
    return {"name": name} | {key: float(f"{value:.5g}") for key, value in figures.items()}


def on_gpu(args):
    names = args.names or RECURRENT + CONVOLUTIONAL
    # PyTorch cannot capture new lengths, so its time for fixed ones stands for both.
    peers = {name: name.removesuffix("-ragged") for name in names}
    ours, theirs = [], []
    for precision in args.precisions.split(","):
        ours += run(args.volute, "bench", "--json", "--device", "cuda", "--precision", precision, *names)
    for family, modes in (RECURRENT, "graph"), (CONVOLUTIONAL, "graph,compile"):
        if chosen := [name for name in family if name in peers.values()]:
            theirs += torch_peer("cuda", "--modes", modes, "--precisions", args.precisions, *chosen)
    for name in names:
        we = min((r for r in ours if r["name"] == name), key=lambda r: r["median_ms"])
        they = [r for r in theirs if r["name"] == peers[name]]
        yield row(name, we, min(they, key=lambda r: r["median_ms"]), we["steady_mib"], min(r["memory_mib"] for r in they))


def in_turns(name, rounds, ours, theirs):
    """Runs both sides alternately, so that a busy spell cannot fall on one alone."""
    results = [(ours()[0], theirs()[0]) for _ in range(rounds)]
    we, they = (sorted(side, key=lambda r: r["median_ms"])[rounds // 2] for side in zip(*results))
    return row(name, we, they, we["resident_mib"], they["resident_mib"])


def on_cpu(args):
    for name in args.names or ON_A_CPU:
        yield in_turns(name, args.rounds, lambda: run(args.volute, "bench", "--json", "--device", "cpu", name),
                       lambda: torch_peer("cpu", name))


def on_onnx(args):
    # A child's peak memory starts from its parent's, so this process loads no model itself.
    peer = [sys.executable, HERE / "ort_peer.py"]
    for folder in map(Path, args.names):
        inputs = [f"--input={name}={path}" for name, path in run(*peer, folder)[0]["inputs"].items()]
        yield in_turns(folder.name, args.rounds,
                       lambda: run(args.volute, "bench", "--json", "--device", "cpu", *inputs, folder / "model.onnx"),
                       lambda: run(*peer, folder))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=["cuda", "cpu", "onnx"])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--volute", help="a built volute command; by default it is built with go")
    parser.add_argument("--precisions", default="f16,bf16", help="on a GPU")
    parser.add_argument("--rounds", type=int, default=3, help="on a CPU; the median round counts")
    parser.add_argument("--save", type=Path, metavar="RUN", help="a file for the rows, as JSON")
    args = parser.parse_intermixed_args()
    if args.kind == "onnx" and not args.names:
        parser.error("onnx needs at least one folder")
    with tempfile.TemporaryDirectory() as folder:
        if not args.volute:
            args.volute = Path(folder) / "volute"
            subprocess.run(["go", "build", "-o", args.volute, "./cmd/volute"], cwd=HERE.parent, check=True)
        rows = list({"cuda": on_gpu, "cpu": on_cpu, "onnx": on_onnx}[args.kind](args))
    peer = "ONNX Runtime" if args.kind == "onnx" else "PyTorch"
    print(comparison(peer, rows), end="")
    if args.save:
        args.save.write_text(json.dumps({"peer": peer, "rows": rows}), encoding="utf-8")


if __name__ == "__main__":
    main()
