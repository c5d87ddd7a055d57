"""The serving workloads in PyTorch: whole eager calls in float32, from the host to the host.

Each returns a function that makes several steps, and how many.
"""
import random

import torch
from torch import nn

STREAMS = 256


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(40, 96, 5, padding=2)
        self.rnn = nn.LSTM(96, 96, 2, bidirectional=True, batch_first=True)
        self.head = nn.Linear(192, 30)

    def forward(self, x):
        x = self.conv(x.transpose(1, 2)).relu().transpose(1, 2)
        return self.head(self.rnn(x)[0]).softmax(-1)


def tagger(device, fewest, most, rows=1, pairs=16):
    model, x = Tagger().to(device).eval(), torch.randn(rows * most * 40)
    torch.backends.cudnn.benchmark = fewest == most  # which would search anew at every length

    def run():
        for _ in range(pairs):
            steps, batch = random.randint(fewest, most), random.randint(1, rows)
            for shape in (batch, steps), (rows + 1 - batch, fewest + most - steps):
                model(x[:shape[0] * shape[1] * 40].view(*shape, 40).to(device)).cpu()

    return run, 2 * pairs


def gru(device, batch):
    """One frame of all streams, so many at a time. The states stay on the device."""
    model, frames = nn.GRU(64, 512, 2).to(device).eval(), torch.randn(1, batch, 64)
    states = [torch.zeros(2, batch, 512, device=device) for _ in range(STREAMS // batch)]

    def run():
        for i, state in enumerate(states):
            y, states[i] = model(frames.to(device), state)
            y.cpu()

    return run, 1


WORKLOADS = {
    "tagger-fixed": lambda device: tagger(device, 300, 300),
    "tagger-varied": lambda device: tagger(device, 20, 580),
    "tagger-mixed": lambda device: tagger(device, 20, 2000, rows=32, pairs=2),
    "gru-batch": lambda device: gru(device, STREAMS),
    "gru-streams": lambda device: gru(device, 1),  # nothing in PyTorch gathers them
}
