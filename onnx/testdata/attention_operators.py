"""usage: attention_operators.py FOLDER

Writes ONNX's and ONNX Runtime's attention operators, on sequences too long to be left as they are.
"""
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from cases import write_sets

STEPS = 40
random = np.random.default_rng(0)


def floats(*shape):
    return random.uniform(-1, 1, shape).astype(np.float32)


x, narrow, lengths = floats(2, STEPS, 16), floats(2, STEPS, 8), np.int32([STEPS, 7])
for name, domain, op, inputs, attributes in [
    ("grouped", "", "Attention", [x, narrow, -narrow], dict(q_num_heads=4, kv_num_heads=2, is_causal=1)),
    ("masked", "", "Attention", [floats(2, 2, STEPS, 4) for _ in range(3)] + [floats(STEPS, STEPS) < 0.5], {}),
    ("packed", "com.microsoft", "Attention", [x, floats(16, 48), floats(48), lengths], dict(num_heads=2, unidirectional=1)),
    ("separate", "com.microsoft", "MultiHeadAttention", [x, -x, narrow, floats(40), lengths, floats(2, 2, STEPS, STEPS)],
     dict(num_heads=2)),
]:
    specs = [helper.make_tensor_value_info(f"in{i}", helper.np_dtype_to_tensor_dtype(a.dtype), a.shape) for i, a in enumerate(inputs)]
    node = helper.make_node(op, [spec.name for spec in specs], ["y"], domain=domain, **attributes)
    graph = helper.make_graph([node], name, specs, [helper.make_empty_tensor_value_info("y")])
    opsets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
    folder = Path(sys.argv[1], name)
    folder.mkdir(parents=True)
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=11), folder / "model.onnx")
    write_sets(folder, [inputs])
