"""usage: training.py FOLDER

Exports models that are easy to train wrongly once imported: their parameters
start out equal, or they have loops and branches. Each folder gets model.onnx,
x.npy, and in after.npy the output after three steps of SGD on its mean square.
"""
import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn


class Fresh(nn.Module):
    """Has equal and tied parameters, buffers, a lone parameter and literals."""

    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.tensor(0.7))
        self.batch, self.first, self.second = nn.BatchNorm1d(3), nn.LayerNorm(4), nn.LayerNorm(4)
        self.twice, self.head = nn.Linear(4, 4), nn.Linear(4, 4)
        nn.init.zeros_(self.twice.bias)
        nn.init.zeros_(self.head.bias)

    def forward(self, x):
        x = self.first(self.batch(x).tanh()) * self.gain * 0.3
        x = self.twice(self.twice(x).tanh()) + torch.arange(4.0) / 4
        return self.head(self.second(x))


class Buffered(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("offset", torch.rand(4))
        self.wide, self.head = nn.Linear(4, 6), nn.Linear(6, 4, bias=False)

    def forward(self, x):
        return self.head(self.wide(x + self.offset).tanh()) + self.offset * 2


class Tied(nn.Module):
    """Uses a weight as it is and transposed, after buffers with customary names."""

    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.rand(4))
        self.register_buffer("std", torch.rand(4) + 1)
        self.head = nn.Linear(6, 4, bias=False)

    def forward(self, x):
        return self.head((((x - self.mean) / self.std) @ self.head.weight).tanh())


class Cell(nn.Module):
    def __init__(self):
        super().__init__()
        self.w, self.u = nn.Parameter(torch.randn(4, 4) / 2), nn.Parameter(torch.randn(4, 4) / 2)

    def step(self, x, h):
        return (x @ self.w + h @ self.u).tanh()


class Unbound(Cell):
    def forward(self, x):
        h, outputs = x[0], []
        for row in (x @ self.u).unbind(0):
            h = self.step(row, h)
            outputs.append(h)
        return torch.stack(outputs)


class Indexed(Cell):
    """Reads rows from the end and windows, appends twice, and branches on its state."""

    def forward(self, x):
        h, outputs, x = x[0], [x[1]], x @ self.w
        for t in range(x.size(0) - 2):
            h = self.step(x[x.size(0) - 1 - t] + x[t:t + 3].mean(0), h)
            outputs.append(h)
            if bool(h.sum() > 0):
                h = h * 0.5
            else:
                h = h @ self.w
            outputs.append(h)
        return torch.cat(outputs, 1)


class Counted(Cell):
    """Counts by itself, and has a loop within the loop."""

    def forward(self, x):
        h, outputs, t = x[0], [], 0
        while t < x.size(0):
            for k in range(x.size(0)):
                h = self.step(x[t] * x[k], h) * 0.7
            outputs.append(h)
            t += 2
        return torch.stack(outputs, 1)


class Pondering(Cell):
    """Stops on its own state."""

    def forward(self, x):
        h, spent = x[0], x[0].sum() * 0
        while bool(spent < 9):
            h = self.step(x[1], h)
            spent = spent + h.abs().mean()
        return h


def export(name, model, dynamo=False):
    folder, x = Path(sys.argv[1], name), torch.randn(20, 3, 4)
    folder.mkdir()
    axes = {} if dynamo else dict(input_names=["x"], dynamic_axes={"x": [0]})
    torch.onnx.export(model.eval(), (x,), folder / "model.onnx", dynamo=dynamo, verbose=False, **axes)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()
    np.save(folder / "x.npy", x)
    np.save(folder / "after.npy", model(x).detach())


torch.manual_seed(0)
export("fresh_script", Fresh())
export("fresh_dynamo", Fresh(), dynamo=True)
export("buffered_dynamo", Buffered(), dynamo=True)
for cell in Unbound, Indexed, Counted, Pondering:
    export("loop_" + cell.__name__.lower(), torch.jit.script(cell()))
export("tied_script", Tied())
export("tied_dynamo", Tied(), dynamo=True)
