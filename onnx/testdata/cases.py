"""Writes cases in ONNX's backend-test layout, with ONNX Runtime's outputs."""
from pathlib import Path

import onnx
import onnxruntime
from onnx import numpy_helper

onnxruntime.set_default_logger_severity(4)


def run(model, feed):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return session.run(None, {spec.name: value for spec, value in zip(session.get_inputs(), feed, strict=True)})


def write_sets(folder, feeds):
    """Adds a data set for each list of inputs to a folder that holds model.onnx."""
    for number, feed in enumerate(feeds):
        data = Path(folder, f"test_data_set_{number}")
        outputs = run(Path(folder, "model.onnx"), feed)
        data.mkdir()
        for kind, arrays in ("input", feed), ("output", outputs):
            for i, array in enumerate(arrays):
                onnx.save_tensor(numpy_helper.from_array(array), data / f"{kind}_{i}.pb")
