"""usage: quantizers.py FOLDER MODEL...

Puts each model through ONNX Runtime's three quantizers and its optimizer. A model is lstm, gru,
encoder or one of torchvision's.

A level that rounds the other way changes all that follows it. So each graph is cut wherever it
rounds: what comes before is an output, and what comes after reads ONNX Runtime's value as an input.
"""
import logging
import sys
import tempfile
import warnings
from pathlib import Path

import onnx
import onnxruntime
import torch
from onnx import helper
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

from cases import run, write_sets

warnings.filterwarnings("ignore")
logging.disable(logging.WARNING)
torch.set_num_threads(1)


class Tagger(torch.nn.Module):
    def __init__(self, cell):
        super().__init__()
        self.conv, self.rnn, self.head = torch.nn.Conv1d(6, 12, 5, padding=2), cell(12, 16, bidirectional=True), torch.nn.Linear(32, 5)

    def forward(self, x):
        return self.head(self.rnn(self.conv(x).relu().permute(2, 0, 1))[0]).softmax(-1)


def build(name):
    if name in ("lstm", "gru"):
        return Tagger(getattr(torch.nn, name.upper())), torch.randn(1, 6, 12)
    if name == "encoder":
        return torch.nn.Sequential(torch.nn.TransformerEncoderLayer(32, 4, 64, activation="gelu", batch_first=True)), torch.randn(1, 9, 32)
    import torchvision
    model = torchvision.models.get_model(name, num_classes=10)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
        if getattr(layer, "bias", None) is not None:
            layer.bias.data.normal_(0, 0.1)  # equal ones would be merged, which the quantizer cannot take
    model(torch.randn(8, 3, 64, 64))  # for batch norm's statistics
    return model, torch.randn(1, 3, 64, 64)


class Samples(quantization.CalibrationDataReader):
    def __init__(self, x):
        self.left = iter([{"x": x}])

    def get_next(self):
        return next(self.left, None)


def optimize(source, target):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(target)
    onnxruntime.InferenceSession(source, options)


def cut(model, x):
    """Returns the inputs of a model that it has cut."""
    graph = model.graph
    varying, names = {"x"}, []
    for node in graph.node:
        if node.op_type != "Shape" and varying.intersection(node.input):
            varying.update(node.output)
            if node.op_type.startswith("DynamicQuantize"):
                names.append(node.input[0])
            elif node.op_type.startswith(("QuantizeLinear", "QLinear", "QGemm")):
                names.append(node.output[0])
    own = [value.name for value in graph.output]
    names = [name for name in dict.fromkeys(names) if name not in own + ["x"]]
    graph.output.extend(helper.make_empty_tensor_value_info(name) for name in names)
    values = run(model.SerializeToString(), [x])[len(own):]
    for node in graph.node:
        node.input[:] = [name + "/given" * (name in names) for name in node.input]
    for name, value in zip(names, values):
        graph.input.append(helper.make_tensor_value_info(name + "/given", helper.np_dtype_to_tensor_dtype(value.dtype), value.shape))
    return [x, *values]


for name in sys.argv[2:]:
    torch.manual_seed(0)
    module, x = build(name)
    with tempfile.TemporaryDirectory() as scratch:
        files = {kind: Path(scratch, kind + ".onnx") for kind in ("float", "qdq", "qoperator", "dynamic")}
        torch.onnx.export(module.eval(), x, files["float"], input_names=["x"], opset_version=17, dynamo=False)
        x = x.numpy()
        narrow = dict(per_channel=True, reduce_range=True)  # or ONNX Runtime's products saturate on some processors
        quantization.quantize_static(files["float"], files["qdq"], Samples(x), **narrow)
        quantization.quantize_static(files["float"], files["qoperator"], Samples(x), QuantFormat.QOperator, activation_type=QuantType.QUInt8, **narrow)
        # Unsigned weights cannot saturate, but an LSTM's are signed whatever type is asked for.
        quantization.quantize_dynamic(files["float"], files["dynamic"], weight_type=QuantType.QUInt8, reduce_range=name == "lstm")
        for kind in "float", "qdq", "dynamic":
            files[kind + "_optimized"] = Path(scratch, kind + "_optimized.onnx")
            optimize(files[kind], files[kind + "_optimized"])
        del files["float"]
        for kind, path in files.items():
            model, folder = onnx.load(path), Path(sys.argv[1], f"{name}_{kind}")
            feed = cut(model, x)
            folder.mkdir(parents=True)
            onnx.save(model, folder / "model.onnx")
            write_sets(folder, [feed])
