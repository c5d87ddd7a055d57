"""usage: attention.py FOLDER

Exports attention as people write it. Each folder's name ends in how often it attends.
"""
import sys
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional as F

from cases import write_sets

WIDTH, HEADS = 16, 4


class Attending(nn.Module):
    """Takes [batch, steps, width]. A step whose first feature is below -1 is padding."""

    def __init__(self, attend):
        super().__init__()
        self.project, self.attend = nn.Linear(WIDTH, 3 * WIDTH), attend
        self.layer = nn.TransformerEncoderLayer(WIDTH, HEADS, 32, batch_first=True)

    def forward(self, x):
        padding = x[:, :, 0] < -1
        if self.attend is None:
            return self.layer(self.layer.self_attn(x, x, x, key_padding_mask=padding)[0] + x, src_key_padding_mask=padding)
        q, k, v = self.project(x).reshape(x.shape[0], x.shape[1], 3, HEADS, -1).permute(2, 0, 3, 1, 4)
        return self.attend(q, k, v, padding[:, None, None]).transpose(1, 2).flatten(2)


def by_hand(q, k, v, padding):
    return (q @ k.transpose(2, 3) / q.shape[-1] ** 0.5).masked_fill(padding, -1e9).softmax(-1) @ v


MODELS = {
    "encoder": (None, 2),
    "by_hand": (by_hand, 1),
    "causal": (lambda q, k, v, padding: F.scaled_dot_product_attention(q, k, v, is_causal=True), 1),
    "masked": (lambda q, k, v, padding: F.scaled_dot_product_attention(q, k, v, ~padding), 1),
}
EXPORTERS = {
    "script": dict(dynamo=False, opset_version=17),
    "dynamo": dict(dynamo=True, verbose=False, opset_version=18),
}

torch.manual_seed(0)
x = torch.randn(2, 40, WIDTH)
for name, exporter in [("encoder", "script"), ("by_hand", "script"), ("causal", "script"), ("masked", "script"),
                       ("masked", "dynamo")]:
    attend, count = MODELS[name]
    folder = Path(sys.argv[1], f"{name}_{exporter}_{count}")
    folder.mkdir(parents=True)
    torch.onnx.export(Attending(attend).eval(), (x,), folder / "model.onnx", **EXPORTERS[exporter])
    write_sets(folder, [[x.numpy()]])
