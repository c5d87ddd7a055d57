"""usage: check.py FOLDER

Passes each FOLDER/*/model.onnx through ONNX's checker, and writes ONNX Runtime's
outputs for each of its data sets to peer_0.pb and on.
"""
import sys
from pathlib import Path

import onnx
from onnx import numpy_helper

from cases import run

for model in Path(sys.argv[1]).glob("*/model.onnx"):
    print(model.parent.name, flush=True)
    onnx.checker.check_model(model, full_check=True)
    for data in model.parent.glob("test_data_set_*"):
        feed = [numpy_helper.to_array(onnx.load_tensor(path)) for path in sorted(data.glob("input_*.pb"))]
        for i, array in enumerate(run(model, feed, optimize=True)):
            onnx.save_tensor(numpy_helper.from_array(array), data / f"peer_{i}.pb")
