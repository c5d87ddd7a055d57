#!/usr/bin/env python3
"""Time ONNX Runtime on the CPU: ort_peer.py MODEL.onnx NAME=INPUT.pb ...

Prints a JSON object with the median milliseconds of a run, on as many threads as Volute uses.
"""
import json
import os
import statistics
import sys
import time

import onnx
import onnxruntime
from onnx import numpy_helper

options = onnxruntime.SessionOptions()
options.intra_op_num_threads, options.log_severity_level = len(os.sched_getaffinity(0)), 4
session = onnxruntime.InferenceSession(sys.argv[1], options)
feed = {name: numpy_helper.to_array(onnx.load_tensor(path)) for name, _, path in (arg.rpartition("=") for arg in sys.argv[2:])}
times, deadline = [], time.perf_counter() + 0.5
while len(times) < 10 or time.perf_counter() < deadline:
    start = time.perf_counter()
    session.run(None, feed)
    times.append(time.perf_counter() - start)
print(json.dumps({"median_ms": statistics.median(times[3:]) * 1e3}))
