"""Answers torchtest.Eval: one JSON request a line, one JSON reply a line."""

import base64
import json
import sys
import textwrap
import traceback

import torch

torch.set_default_dtype(torch.float64)
torch.set_num_threads(1)


def widen(t):
    if t.dtype == torch.bool:
        return t
    return t.double() if t.is_floating_point() else t.long()


def decode(t):
    if t is None:
        return None
    data, dtype = bytearray(base64.b64decode(t["Data"])), getattr(torch, t["DType"])
    flat = torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)
    return widen(flat.reshape(t["Shape"])).requires_grad_(flat.is_floating_point())


def encode(t):
    if t is None:
        return None
    a = widen(torch.as_tensor(t).detach()).numpy()
    return {"DType": str(a.dtype), "Shape": a.shape, "Data": base64.b64encode(a.tobytes()).decode()}


def with_grads(outputs, cotangents, inputs):
    total = sum((y * dy).sum() for y, dy in zip(outputs, cotangents) if dy is not None)
    wanted = [t for t in inputs if t is not None and t.requires_grad]
    found = dict(zip(map(id, wanted), torch.autograd.grad(total, wanted, materialize_grads=True)))
    return [*outputs, *(found.get(id(t)) for t in inputs)]


for line in sys.stdin:
    request = json.loads(line)
    try:
        scope = {"torch": torch, "F": torch.nn.functional, "with_grads": with_grads}
        exec("def body(x):\n" + textwrap.indent(textwrap.dedent(request["Body"]), " "), scope)
        reply = {"Out": [encode(t) for t in scope["body"]([decode(t) for t in request["In"]])]}
    except Exception:
        reply = {"Error": traceback.format_exc()}
    print(json.dumps(reply), flush=True)
