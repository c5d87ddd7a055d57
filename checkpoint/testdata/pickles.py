"""Writes the .pt and .pth files beside it, which statedict_test.go reads."""

import argparse
import os

import torch


class Command:
    """What Python's own unpickler would run."""

    def __reduce__(self):
        return os.mkdir, ("was-run",)


os.chdir(os.path.dirname(os.path.abspath(__file__)))
base = torch.arange(12.0).reshape(3, 4)
state = torch.nn.Identity().state_dict()
state.update(
    whole=base, tied=base, transposed=base.t(), part=base[1:, ::2], repeated=base[0, 1].expand(2),
    half=base[0].half(), bfloat=base[1].bfloat16(), double=torch.nn.Parameter(base[2].double()),
    count=torch.tensor(-(2**40)), flags=base[0] > 1, empty=base[:0],
)
extras = dict(
    epoch=3, rate=0.1, seed=2**70, args=argparse.Namespace(tags={"a"}, raw=b"\xff"), hook=Command(),
    optimizer=dict(state={0: dict(exp_avg=torch.ones(2))}),
)
torch.save(state, "plain.pt")
torch.save(dict(extras, state_dict=state), "nested.pt", pickle_protocol=4)
torch.save(dict(extras, model=state), "legacy.pth", _use_new_zipfile_serialization=False)
torch.save(torch.nn.Linear(1, 1), "module.pt")
torch.save(dict(weight=base.to_sparse()), "sparse.pt")
torch.save(dict(weight=torch.ones(1).expand(2**20, 2**20)), "vast.pt")
