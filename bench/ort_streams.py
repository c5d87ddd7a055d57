#!/usr/bin/env python3
"""How many real-time streams of Silero VAD ONNX Runtime carries on the CPU: ort_streams.py MODEL.onnx

Prints a JSON object with two figures, both from the rate of frames alone: with a call for each
stream, from a thread on each core, and with 256 streams that the caller has batched.
"""
import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy
import onnxruntime

PERIOD, SECONDS = 0.032, 1
CORES = len(os.sched_getaffinity(0))


def streams(batch, threads, callers):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    session = onnxruntime.InferenceSession(sys.argv[1], options)

    def caller(_):
        feed = {"input": numpy.random.randn(batch, 576).astype("f"), "state": numpy.zeros((2, batch, 128), "f"),
                "sr": numpy.array(16000)}
        session.run(None, feed)
        frames, start = 0, time.perf_counter()
        while time.perf_counter() - start < SECONDS:
            feed["state"] = session.run(None, feed)[1]
            frames += batch
        return frames * PERIOD / (time.perf_counter() - start)

    with ThreadPoolExecutor(callers) as pool:
        return round(sum(pool.map(caller, range(callers))))


print(json.dumps({"each_alone": streams(1, 1, CORES), "batched": streams(256, CORES, 1)}))
