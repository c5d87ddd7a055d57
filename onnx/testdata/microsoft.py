"""usage: microsoft.py FOLDER COUNT SEED

Writes COUNT one-node models of each of ONNX Runtime's own operators, with random attributes.
"""
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from cases import write_sets

rng = np.random.default_rng(int(sys.argv[3]))


def pick(*choices):
    return choices[rng.integers(len(choices))]


def maybe(value):
    return pick(value, None)


def floats(*shape):
    return np.asarray(rng.standard_normal(shape), np.float32)


def scales(*shape):
    return np.asarray(rng.uniform(0.01, 0.03, shape), np.float32)


def levels(dtype, *shape):
    return np.asarray(rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape), dtype)


def weights(*shape):
    """Has 7 bits, since ONNX Runtime's products saturate on some processors."""
    return np.asarray(rng.integers(-64, 64, shape), np.int8)


def int32(low, high, *shape):
    return np.asarray(rng.integers(low, high, shape), np.int32)


def quantized_cases():
    byte, last = pick(np.uint8, np.int8), pick(0, 1)

    def tensor(*shape):
        return [levels(byte, *shape), scales(), levels(byte)]

    def result(factor=1):
        return [scales() * np.float32(factor), levels(byte)]

    def unsigned(*shape):
        return [levels(np.uint8, *shape), scales(), levels(np.uint8)]

    yield "QuantizeLinear", [floats(3, 4), scales(4), levels(byte, 4)], dict(axis=1)
    yield "DequantizeLinear", tensor(3, 4), {}
    yield "QLinearAdd", tensor(2, 8, 4, 8) + tensor(*pick((2, 8, 4, 8), (8, 1, 1), (8,), ())) + result(), {}
    yield "QLinearMul", tensor(2, 5, 3, 7) + tensor(*pick((2, 5, 3, 7), (2, 5, 1, 1), (7,))) + result(), {}
    yield "QLinearSigmoid", tensor(3, 70) + result(0.2), {}
    yield "QLinearLeakyRelu", tensor(3, 70) + result(), dict(alpha=maybe(0.3))
    yield "QLinearSoftmax", tensor(2, 3, 5) + [np.float32(1 / 256), byte(np.iinfo(byte).min)], dict(opset=pick(11, 13), axis=pick(1, -1))
    yield "QLinearAveragePool", tensor(2, 6, 7, 8) + result(), dict(
        kernel_shape=[3, 2], strides=[2, 1], pads=maybe([1, 1, 1, 1]), count_include_pad=pick(0, 1), channels_last=last)
    yield "QLinearGlobalAveragePool", tensor(2, 6, 7, 8) + result(), dict(channels_last=last)
    yield "QLinearConcat", result() + tensor(2, 3, 3) + tensor(2, 3, 3), dict(axis=pick(0, 1, -1))
    yield "QLinearWhere", [floats(4, 5) > 0] + tensor(4, 5) + tensor(4, 5) + result(), {}
    yield "NhwcMaxPool", [levels(byte, 2, 7, 8, 5)], dict(kernel_shape=[3, 3], strides=[2, 2], ceil_mode=pick(0, 1))
    groups = pick(1, 2, 6)
    yield "QLinearConv", tensor(2, 6, 6, 6) + [weights(6, 6 // groups, 3, 3), scales(6), np.zeros(6, np.int8)] + result(10) + [
        maybe(int32(-999, 999, 6))], dict(group=groups, pads=[1, 0, 1, 2], channels_last=last)
    each = pick((), (9,))
    b = [weights(9, 9), scales(*each), weights(*each) // 8]
    yield "QGemm", unsigned(9, 9) + b + [maybe(int32(-999, 999, *pick((9,), (9, 9), (9, 1))))] + pick([], [scales() * 9, np.uint8(99)]), dict(
        transA=pick(0, 1), transB=pick(0, 1), alpha=maybe(0.5))
    a = unsigned(2, 4, 9)
    yield "MatMulIntegerToFloat", [a[0], b[0], a[1], b[1], maybe(a[2]), maybe(b[2]), maybe(floats(9))], {}
    yield "DynamicQuantizeMatMul", [floats(2, 4, 9), b[0], b[1], maybe(b[2]), maybe(floats(9))], {}
    yield "MatMulNBits", [floats(3, 40), levels(np.uint8, 5, 3, 8), scales(5, 3), maybe(levels(np.uint8, 5, 2)), None, maybe(floats(5))], dict(
        K=40, N=5, bits=4, block_size=16)
    passes = pick(1, 2)
    each = pick((passes,), (passes, 16))
    yield "DynamicQuantizeLSTM", [
        floats(5, 1, 3), weights(passes, 3, 16), weights(passes, 4, 16), maybe(floats(passes, 32)), None, maybe(floats(passes, 1, 4)),
        maybe(floats(passes, 1, 4)), None, scales(*each), np.zeros(each, np.int8), scales(*each), np.zeros(each, np.int8),
    ], dict(hidden_size=4, direction=pick("forward", "reverse") if passes == 1 else "bidirectional")
    x = unsigned(2, 5, 8)
    yield "QAttention", [x[0], weights(8, 24), floats(24), x[1], scales(), maybe(int32(1, 6, 2)), x[2], np.int8(0)], dict(num_heads=2)
    tables = [unsigned(11, 8), unsigned(7, 8), unsigned(2, 8), unsigned(8), unsigned(8)]
    data, steps, zeros = (list(column) for column in zip(*tables))
    yield "QEmbedLayerNormalization", [int32(0, 11, 2, 5), int32(0, 2, 2, 5)] + data + [np.ones((2, 5), np.int32)] + steps + zeros, {}


def float_cases():
    name, constants = pick(("Relu", None), ("Tanh", None), ("Sigmoid", None), ("LeakyRelu", [0.2]), ("Clip", [-1.0, 2.0]), ("HardSigmoid", [0.3, 0.4]))
    yield "FusedConv", [floats(2, 3, 5, 5), floats(4, 3, 3, 3), maybe(floats(4)), maybe(floats(2, 4, 3, 3))], dict(
        activation=name, activation_params=constants)
    yield "FusedGemm", [floats(4, 4), floats(4, 4), maybe(floats(4))], dict(transB=pick(0, 1), **pick(
        dict(activation="Softsign"), dict(activation="Elu", activation_alpha=0.7), dict(activation="Selu", activation_alpha=1.5, activation_gamma=1.1),
        dict(activation="HardSigmoid", activation_alpha=0.3, activation_beta=0.4)))
    yield "FusedMatMul", [floats(3, 3, 3, 3), floats(3, 3, 3, 3)], dict(
        alpha=maybe(0.3), **{flag: pick(0, 1) for flag in ("transA", "transB", "transBatchA", "transBatchB")})
    x = floats(2, 5, 8)
    yield "Gelu", [x], {}
    yield "BiasGelu", [x, floats(8)], {}
    yield "FastGelu", [x, maybe(floats(8))], {}
    yield "QuickGelu", [x], dict(alpha=maybe(1.0))
    yield "SkipLayerNormalization", [x, floats(*pick((2, 5, 8), (5, 8))), floats(8), maybe(floats(8)), maybe(floats(8))], dict(epsilon=maybe(0.1))
    yield "SkipSimplifiedLayerNormalization", [x, floats(2, 5, 8), floats(8), maybe(floats(8))], dict(epsilon=0.1)
    flags = np.int32(np.arange(5) < int32(1, 6, 2, 1))
    yield "EmbedLayerNormalization", [
        int32(0, 11, 2, 5), int32(0, 2, 2, 5), floats(11, 8), floats(7, 8), floats(2, 8), floats(8), floats(8), maybe(flags), maybe(int32(0, 7, 2, 5))], {}
    mask = pick(None, flags, int32(1, 6, 2), np.int32([5, 4, 0, 0]), np.repeat(flags[:, None], 5, 1))
    yield "Attention", [x, floats(8, 24), floats(24), mask, None, maybe(floats(2, 2, 5, 5))], dict(
        num_heads=2, scale=maybe(0.2), unidirectional=pick(0, 1), qkv_hidden_sizes=maybe([6, 6, 12]))
    yield "MultiHeadAttention", [floats(2, 3, 8), x, floats(2, 5, 4), maybe(floats(20)), maybe(flags), maybe(floats(2, 2, 3, 5))], dict(num_heads=2)


for number in range(int(sys.argv[2])):
    for op, inputs, attributes in [*quantized_cases(), *float_cases()]:
        named = {f"in{i}": np.asarray(x) for i, x in enumerate(inputs) if x is not None}
        fed = {name: x for name, x in named.items() if name == "in0" or number % 2}
        results = [f"out{i}" for i in range(3 if "LSTM" in op else 2 if "Embed" in op else 1)]
        node = helper.make_node(op, [f"in{i}" * (x is not None) for i, x in enumerate(inputs)], results, domain="com.microsoft", **attributes)
        graph = helper.make_graph(
            [node], op, [helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for n, x in fed.items()],
            [helper.make_empty_tensor_value_info(n) for n in results], [numpy_helper.from_array(x, n) for n, x in named.items() if n not in fed])
        folder = Path(sys.argv[1], f"{op}_{number}")
        folder.mkdir(parents=True)
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
        onnx.save(helper.make_model(graph, ir_version=10, opset_imports=opsets), folder / "model.onnx")
        write_sets(folder, [list(fed.values())])
