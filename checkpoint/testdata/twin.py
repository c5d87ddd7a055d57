"""Reads and writes the state of the network in pytorch_test.go, in the given folder."""

import os
import sys

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn

os.chdir(sys.argv[1])


def network():
    return nn.ModuleDict(dict(
        embed=nn.Embedding(11, 6), conv=nn.Conv1d(6, 4, 3, padding=1, groups=2), norm=nn.BatchNorm1d(4),
        lstm=nn.LSTM(4, 5, 2, bidirectional=True), gru=nn.GRU(10, 7), layer=nn.LayerNorm(7), head=nn.Linear(7, 3),
    ))


def run(net):
    x = net.norm(net.conv(net.embed(tokens).permute(1, 2, 0))).permute(2, 0, 1)
    return net.head(net.layer(net.gru(net.lstm(x)[0])[0]))


tokens = load_file("tokens.safetensors")["tokens"]
outputs = {}

net = network()
net.load_state_dict(load_file("weights.safetensors"))
outputs["weights"] = run(net.eval())
with safe_open("trainer.safetensors", "pt") as file:
    assert file.metadata()["volute.format"] == "1"
    assert file.get_tensor("volute.step").item() == 2
    net = network()
    net.load_state_dict({name: file.get_tensor(name) for name in file.keys() if not name.startswith("volute.")})
    outputs["trainer"] = run(net.eval())
    save_file({name: file.get_tensor(name) for name in file.keys()}, "rewritten.safetensors", file.metadata())

torch.manual_seed(1)
for name in "float16", "bfloat16", "float32", "float64":
    net = network()
    run(net)  # gives the running statistics values of their own
    save_file(net.to(getattr(torch, name)).state_dict(), name + ".safetensors")
    outputs[name] = run(net.float().eval())
torch.save({"model": nn.DataParallel(net).state_dict()}, "pickled.pt")
save_file({name: y.detach().contiguous() for name, y in outputs.items()}, "outputs.safetensors")
