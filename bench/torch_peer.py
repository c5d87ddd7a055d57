#!/usr/bin/env python3
"""Time the workloads in PyTorch, in each mode that an expert would try.

Prints a JSON object for each workload, precision and mode. The mode "graph" captures the whole
step in a CUDA graph, and "compile" does that after torch.compile on the model or, if it loops over a
cell, on the cell.
"""
import argparse
import gc
import json
import sys

import torch
import torchvision
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import timing
import torch_architectures
import torch_cells
import torch_further
import torch_serving


class LanguageModel(nn.Module):
    def __init__(self, vocab, embed, hidden, dropout):
        super().__init__()
        self.embed = nn.Embedding(vocab, embed)
        self.drop = nn.Dropout(dropout)
        self.rnn = nn.LSTM(embed, hidden, 2, dropout=dropout)
        self.head = nn.Linear(hidden, vocab)

    def forward(self, x):
        return self.head(self.drop(self.rnn(self.drop(self.embed(x)))[0])).flatten(0, 1)


class Tagger(nn.Module):
    def __init__(self, rnn, width, lengths=None):
        super().__init__()
        self.rnn, self.head, self.lengths = rnn, nn.Linear(width, 32), lengths

    def forward(self, x):
        if self.lengths is None:
            return self.head(self.rnn(x)[0]).flatten(0, 1)
        y = self.rnn(pack_padded_sequence(x, self.lengths))[0]
        return self.head(pad_packed_sequence(y)[0]).flatten(0, 1)


def fashion_cnn():
    return nn.Sequential(
        nn.Conv2d(1, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2),
        nn.Conv2d(32, 64, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2),
        nn.Flatten(), nn.Linear(3136, 128), nn.ReLU(), nn.Linear(128, 10))


def ints(high, *shape):
    return torch.randint(high, shape)


def speech():
    lengths = torch.linspace(200, 100, 32).long()
    labels = ints(32, 200, 32).masked_fill(torch.arange(200)[:, None] >= lengths, -100).flatten()
    return Tagger(nn.LSTM(80, 512, 3, bidirectional=True), 1024, lengths), torch.randn(200, 32, 80), labels, "adam"


WORKLOADS = {
    "char-lstm": lambda: (LanguageModel(96, 128, 256, 0.0), ints(96, 128, 64), ints(96, 128 * 64), "adam"),
    "word-lstm": lambda: (LanguageModel(10000, 650, 650, 0.5), ints(10000, 35, 20), ints(10000, 700), "sgd-clip"),
    "speech-bilstm": speech,
    "gru-infer": lambda: (Tagger(nn.GRU(64, 256, 2), 256), torch.randn(100, 1, 64), None, None),
    "fashion-cnn": lambda: (fashion_cnn(), torch.randn(128, 1, 28, 28), ints(10, 128), "adam"),
    "resnet18-train": lambda: (torchvision.models.resnet18(), torch.randn(64, 3, 224, 224), ints(1000, 64), "momentum"),
    "resnet18-infer": lambda: (torchvision.models.resnet18(), torch.randn(1, 3, 224, 224), None, None),
}
BY_DEVICE = torch_cells.WORKLOADS | torch_further.WORKLOADS | torch_architectures.WORKLOADS
DTYPES = {"f32": None, "tf32": None, "f16": torch.float16, "bf16": torch.bfloat16}


def make_step(name, device, precision, mode):
    if name in torch_architectures.ATTENTION:
        return torch_architectures.attention_step(device, DTYPES[precision], **torch_architectures.ATTENTION[name])
    model, x, labels, optimizer = WORKLOADS[name]() if name in WORKLOADS else BY_DEVICE[name](device)
    model, x, dtype = model.to(device), x.to(device), DTYPES[precision]
    if x.dim() == 4:
        model, x = model.to(memory_format=torch.channels_last), x.to(memory_format=torch.channels_last)
    if labels is None:
        model.eval()
        if dtype:
            model, x = model.to(dtype), x.to(dtype)
        forward = torch.compile(model) if mode == "compile" else model
        return torch.no_grad()(lambda: forward(x))

    labels, params = labels.to(device), list(model.parameters())
    if optimizer == "adam":
        solver = torch.optim.Adam(params, 1e-3, fused=True, capturable=device == "cuda")
    else:
        solver = torch.optim.SGD(params, 0.01, momentum=0.9 * (optimizer == "momentum"), fused=True)

    def loss():
        with torch.autocast(device, dtype, enabled=dtype is not None, cache_enabled=False):
            return F.cross_entropy(model(x), labels)

    forward = loss
    if mode == "compile" and not torch_cells.compile_steps(model):
        forward = torch.compile(loss)

    def step():
        solver.zero_grad()
        forward().backward()
        if optimizer == "sgd-clip":
            nn.utils.clip_grad_norm_(params, 5.0)
        solver.step()

    return step


def captured(step):
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return graph.replay


def peak_mib(step):
    """The most GPU memory that tensors take in one step, once cuDNN has made its choices."""
    for _ in range(2):
        torch.cuda.reset_peak_memory_stats()
        step()
    return torch.cuda.max_memory_allocated() / 2**20


def measure(name, device, precision, mode, pause):
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision != "f32"
    row = {"name": name, "precision": precision, "mode": mode}
    if name in torch_serving.WORKLOADS:
        step, repeats = torch_serving.WORKLOADS[name](device)
        step = torch.inference_mode()(step)
        row["memory_mib"] = peak_mib(step) if device == "cuda" else 0
        if pause:
            timing.pause()
        return row | {"median_ms": timing.median_ms(step, lambda: None, 1) / repeats}
    step = make_step(name, device, precision, mode)
    if device == "cuda":
        row["memory_mib"] = peak_mib(step)
        step = step if mode == "eager" else captured(step)
    wait, burst = (torch.cuda.synchronize, timing.GPU_BURST) if device == "cuda" else (lambda: None, 1)
    if pause:
        step()
        wait()
        timing.pause()
    return row | {"median_ms": timing.median_ms(step, wait, burst)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=["cpu", "cuda"])
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--modes", default="eager")
    parser.add_argument("--precisions", default="f32")
    timing.add_pause_flag(parser)
    args = parser.parse_intermixed_args()
    torch.backends.cudnn.benchmark = True
    for name in args.workloads:
        for precision in args.precisions.split(","):
            for mode in args.modes.split(","):
                try:
                    print(json.dumps(measure(name, args.device, precision, mode, args.pause)), flush=True)
                except RuntimeError as error:
                    print(f"{name}, {precision}, {mode}: {str(error).splitlines()[0]}", file=sys.stderr)
                # What one measurement leaves behind must not count towards the next one's memory.
                torch.compiler.reset()
                gc.collect()
                if args.device == "cuda":
                    torch._C._cuda_clearCublasWorkspaces()
                    torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
