#!/usr/bin/env python3
"""Time ONNX Runtime on the CPU: ort_peer.py FOLDER

The folder holds model.onnx and test_data_set_0/input_N.pb. Prints a JSON object with the median
milliseconds of a run, on as many threads as Volute uses, and the file of each input.
"""
import json
import os
import statistics
import sys
import time
from pathlib import Path

import onnx
import onnxruntime
from onnx import numpy_helper

folder = Path(sys.argv[1])
options = onnxruntime.SessionOptions()
options.intra_op_num_threads, options.log_severity_level = len(os.sched_getaffinity(0)), 4
session = onnxruntime.InferenceSession(folder / "model.onnx", options)
inputs = {value.name: f"{folder}/test_data_set_0/input_{i}.pb" for i, value in enumerate(session.get_inputs())}
feed = {name: numpy_helper.to_array(onnx.load_tensor(path)) for name, path in inputs.items()}
times, deadline = [], time.perf_counter() + 0.4
while len(times) < 9 or time.perf_counter() < deadline:
    start = time.perf_counter()
    session.run(None, feed)
    times.append(time.perf_counter() - start)
print(json.dumps({"median_ms": statistics.median(times[len(times) // 4:]) * 1e3, "inputs": inputs}))
