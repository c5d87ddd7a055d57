"""usage: variants.py FOLDER COUNT SEED

Writes COUNT one-node models of each kind below, with random attributes, opsets
and shapes: the combinations that ONNX's suite leaves out.
"""
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from cases import run, write_sets

rng = np.random.default_rng(int(sys.argv[3]))


def pick(*choices):
    return choices[rng.integers(len(choices))]


def ints(low, high, count):
    return [int(v) for v in rng.integers(low, high + 1, count)]


def floats(*shape):
    return np.asarray(rng.standard_normal(shape), np.float32)


def i64(values):
    return np.asarray(values, np.int64)


def maybe(value):
    return pick(value, None)


def window(rank, kernel, dilate):
    attributes = dict(kernel_shape=kernel, strides=ints(1, 3, rank))
    if pick(True, True, False):
        attributes["pads"] = [ints(0, k - 1, 1)[0] for k in kernel * 2]
        attributes["dilations"] = ints(1, 2, rank) if dilate else None
    else:
        attributes["auto_pad"] = pick("SAME_UPPER", "SAME_LOWER", "VALID")
        attributes["strides"] = [min(s, k) for s, k in zip(attributes["strides"], kernel)]
    return attributes


def conv():
    rank, groups, (cin, cout) = pick(1, 2, 2, 3), pick(1, 1, 2, 4), ints(1, 3, 2)
    kernel = ints(1, 3, rank)
    inputs = [floats(2, groups * cin, *ints(5, 8, rank)), floats(groups * cout, cin, *kernel), maybe(floats(groups * cout))]
    return "Conv", pick(7, 11, 22), inputs, 1, dict(group=groups, **window(rank, kernel, True))


def conv_transpose():
    rank, groups, (cin, cout) = pick(1, 2, 2, 3), pick(1, 2), ints(1, 3, 2)
    kernel, size = ints(1, 4, rank), ints(4, 6, rank)
    attributes = window(rank, kernel, True)
    attributes["output_padding"] = maybe([ints(0, s - 1, 1)[0] for s in attributes["strides"]])
    if pick(True, False, False):
        attributes["output_shape"] = [(n - 1) * s + ints(1, k, 1)[0] for n, s, k in zip(size, attributes["strides"], kernel)]
    inputs = [floats(2, groups * cin, *size), floats(groups * cin, cout, *kernel), maybe(floats(groups * cout))]
    return "ConvTranspose", pick(10, 11, 22), inputs, 1, dict(group=groups, **attributes)


def pool():
    op, rank = pick("MaxPool", "MaxPool", "AveragePool", "LpPool"), pick(1, 2, 2, 3)
    attributes = dict(ceil_mode=pick(0, 1), **window(rank, ints(1, 3, rank), op == "MaxPool"))
    outputs = pick(1, 2) if op == "MaxPool" else 1
    if outputs == 2:
        attributes["storage_order"] = pick(0, 1)
    return op, 22, [floats(2, 3, *ints(5, 8, rank))], outputs, attributes


def wide_pool():
    rank = pick(2, 2, 3)
    attributes = dict(window(rank, ints(5, 6, rank), True), ceil_mode=pick(0, 1), strides=[1] * (rank - 1) + [pick(1, 2)])
    return "MaxPool", 22, [floats(2, pick(1, 3, 9), *ints(11, 13, rank))], 1, attributes


def suppression():
    count, corners = pick(5, 200), rng.uniform(0, 9, (2, 200, 4)).astype(np.float32)
    inputs = [corners[:, :count], np.round(floats(2, 3, count), 1), i64([pick(3, 500)]), np.float32([pick(0, 0.3, 0.7)]), maybe(np.float32([0.5]))]
    return "NonMaxSuppression", 11, inputs, 1, dict(center_point_box=pick(0, 1))


def power():
    return "Pow", 15, [floats(3, 5) + 1, np.float32(pick(-2, -1, -0.75, 0.3, 1.5, 4))], 1, {}


def recurrent():
    op, gates, functions, states = pick(("LSTM", 4, 3, 2), ("GRU", 3, 2, 1), ("RNN", 1, 1, 1))
    direction, (steps, batch, width, hidden) = pick("forward", "reverse", "bidirectional"), ints(1, 5, 4)
    passes = 1 + (direction == "bidirectional")
    attributes = dict(hidden_size=hidden, direction=direction, clip=pick(None, None, 0.7))
    if op != "RNN" and pick(True, False):
        names = [pick("Sigmoid", "Tanh", "HardSigmoid", "ScaledTanh", "Softsign") for _ in range(passes * functions)]
        count = sum(name in ("HardSigmoid", "ScaledTanh") for name in names)
        attributes.update(activations=names, activation_alpha=[0.1 * (i + 2) for i in range(count)] or None,
                          activation_beta=[0.6 - 0.1 * i for i in range(count)] or None)
    inputs = [floats(steps, batch, width), floats(passes, gates * hidden, width), floats(passes, gates * hidden, hidden) / 2,
              maybe(floats(passes, 2 * gates * hidden)), maybe(np.int32(ints(1, steps, batch)))]
    inputs += [maybe(floats(passes, batch, hidden)) for _ in range(states)]
    if op == "LSTM":
        inputs.append(maybe(floats(passes, 3 * hidden)))
        attributes["input_forget"] = pick(0, 0, 1)
    if op == "GRU":
        attributes["linear_before_reset"] = pick(0, 1)
    return op, pick(7, 14, 22), inputs, 1 + states, attributes


def resize():
    x = floats(1, 6, *ints(3, 9, 2))[:, :pick(2, 6)]
    scales = np.float32([1, 1] + [pick(0.5, 0.7, 1, 1.5, 2, 3) for _ in range(2)])
    if pick(True, False, False):
        op, opset = pick(("Resize", 10), ("Upsample", 9))
        return op, opset, [x, scales if op == "Resize" else np.maximum(scales, 1)], 1, dict(mode=pick("nearest", "linear"))
    mode, by_size = pick("nearest", "linear", "cubic"), pick(True, False)
    transformation = pick("half_pixel", "asymmetric", "pytorch_half_pixel", "align_corners", "half_pixel_symmetric")
    # From opset 19, ONNX's suite and ONNX Runtime differ on aligning the corners of a fractional size.
    opset = pick(13, 18) if transformation == "align_corners" and not by_size else 19
    attributes = dict(mode=mode, coordinate_transformation_mode=transformation, exclude_outside=pick(0, 1) if mode == "cubic" else 0,
                      nearest_mode=pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"))
    return "Resize", opset, [x, None, None, i64([*x.shape[:2]] + ints(1, 14, 2))] if by_size else [x, None, scales], 1, attributes


def slicing():
    axes = [int(a) - pick(0, 3) for a in rng.permutation(3)[:pick(1, 2, 3)]]
    bounds = [[pick(*ints(-7, 7, 4), 2**62, -2**63) for _ in axes] for _ in range(2)]
    return "Slice", pick(11, 13), [floats(*ints(1, 5, 3)), *map(i64, bounds), i64(axes), i64([pick(1, 1, 2, -1, -3) for _ in axes])], 1, {}


def pad():
    mode, x = pick("constant", "reflect", "edge", "wrap"), floats(*ints(4, 6, 3))
    pads = ints(-1 if mode == "constant" else 0, 3, 6)
    if mode != "wrap" and pick(True, False):
        return "Pad", 10, [x], 1, dict(mode=mode, pads=pads, value=1.5)
    return "Pad", 19, [x, i64(pads), maybe(floats())], 1, dict(mode=mode)


def reduction():
    op = "Reduce" + pick("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSumExp")
    x = floats(*ints(1, 4, 3))
    if op != "ReduceLogSumExp":
        x = pick(x, (x * 3).astype(np.int32))
    return op, pick(7, 11), [x], 1, dict(axes=maybe([int(a) for a in rng.permutation(3)[:pick(1, 2)]]), keepdims=pick(0, 1))


def softmax():
    return pick("Softmax", "LogSoftmax", "Hardmax"), pick(7, 11, 13), [floats(*ints(1, 4, 4))], 1, dict(axis=maybe(pick(0, 1, 2, 3)))


def indexing():
    shape, axis = ints(2, 4, 3), pick(0, 1, 2)
    x, part = floats(*shape), [ints(1, n, 1)[0] for n in shape]
    indices = rng.integers(-shape[axis], shape[axis], part)
    tuples = np.stack([rng.integers(-n, n, (2, 3)) for n in shape[:axis + 1]], -1)
    origin = [ints(0, n - p, 1)[0] for n, p in zip(shape, part)]
    box = np.stack(np.meshgrid(*[np.arange(o, o + p) for o, p in zip(origin, part)], indexing="ij"), -1)
    combine = pick("add", "mul", "max", "min")
    return pick(
        ("Gather", 13, [x, pick(indices, indices.astype(np.int32))], 1, dict(axis=axis)),
        ("GatherElements", 13, [x, indices], 1, dict(axis=axis)),
        ("GatherND", 13, [x, tuples], 1, {}),
        ("ScatterElements", 18, [x, indices, floats(*part)], 1, dict(axis=axis, reduction=combine)),
        ("ScatterND", 18, [x, tuples, floats(2, 3, *shape[axis + 1:])], 1, dict(reduction=combine)),
        ("ScatterND", 11, [x, box, floats(*part)], 1, {}),
        ("TopK", 11, [x, i64([part[axis]])], 2, dict(axis=axis, largest=pick(0, 1))),
        ("Unique", 11, [np.round(x)], 4, dict(axis=maybe(axis), sorted=pick(0, 1))))


def einsum():
    equation = pick("bij,bjk->bik", "bhqd,bhkd->bhqk", "ij,kj", "i,j->ji", "abc,cd,de->ae", "...ij,...jk->...ik", "iij->j", "ab,ab->", "ba")
    extents = dict(zip("abcdehijkq.", ints(2, 4, 11)))
    terms = equation.split("->")[0].replace("...", ".").split(",")
    return "Einsum", 12, [floats(*[extents[label] for label in term]) for term in terms], 1, dict(equation=equation)


def signal():
    """Lengths are powers of two: at others ONNX Runtime is inexact, or gives NaN."""
    if pick(True, False):
        length = pick(8, 32, 512)
        return "STFT", 17, [floats(2, length + 60, 1) / 8, i64(pick(4, 7, 30)), floats(length), i64(length)], 1, dict(onesided=pick(0, 1))
    parts = pick(1, 2)
    attributes = dict(inverse=pick(0, 1)) if parts == 2 else dict(onesided=pick(0, 1))
    return "DFT", 17, [floats(2, pick(4, 16, 256, 1024), parts) / 32, maybe(i64(pick(8, 512)))], 1, attributes


def quantized():
    def data(*shape):
        return rng.integers(0, 256, shape).astype(np.uint8)

    groups, cin, kernel = pick(1, 3), pick(1, 2, 40), ints(1, 3, 2)
    x, w, geometry = data(2, groups * cin, 6, 7), data(groups * 2, cin, *kernel), dict(group=groups, **window(2, kernel, True))
    a, b, unit = data(2, 3, 700), data(700, 5), np.asarray(2**-7, np.float32)
    return pick(
        ("ConvInteger", 10, [x, w, maybe(data()), maybe(data())], 1, geometry),
        ("MatMulInteger", 10, [a, b, maybe(data()), pick(None, data(), data(5))], 1, {}),
        ("QLinearConv", 10, [x, unit, data(), w, unit, data(), unit * 4, data(), np.int32(ints(-999, 999, groups * 2))], 1, geometry),
        ("QLinearMatMul", 21, [a, unit, data(), b, unit, data(), unit * 64, data()], 1, {}))


def sampling():
    rank, x = pick(2, 2, 3), floats(2, 3, 6, 7)
    corners = np.sort(rng.uniform(-2, 16, (4, 2, 2)), 1).reshape(4, 4).astype(np.float32)
    grid = dict(mode=pick("nearest", "linear", "cubic" if rank == 2 else "linear"), align_corners=pick(0, 1))
    # ONNX Runtime clamps a cubic sample's centre at a border; PyTorch and ONNX's reference clamp each tap.
    grid["padding_mode"] = pick("zeros", "reflection", "zeros" if grid["mode"] == "cubic" else "border")
    regions = dict(mode=pick("avg", "max"), output_height=2, output_width=3, sampling_ratio=pick(0, 2), spatial_scale=0.5)
    return pick(
        ("GridSample", 20, [floats(2, 3, *ints(2, 5, rank)), floats(2, *ints(1, 4, rank), rank)], 1, grid),
        ("AffineGrid", 20, [floats(2, rank, rank + 1), i64([2, 3] + ints(2, 4, rank))], 1, dict(align_corners=pick(0, 1))),
        ("RoiAlign", pick(10, 16), [x, corners, i64(ints(0, 1, 4))], 1, regions))


def withdrawn():
    x, constants = floats(2, 3, 6, 7), dict(alpha=0.7, beta=1.3)
    return pick(
        (pick("Affine", "ScaledTanh", "ParametricSoftplus"), 7, [x], 1, constants),
        ("ImageScaler", 7, [x], 1, dict(scale=0.5, bias=[1.0, 2.0, 3.0])),
        ("Crop", 7, [x], 1, dict(border=ints(0, 2, 4), scale=maybe([3, 2]))))


def half():
    op, opset, inputs, outputs, attributes = pick(conv, recurrent, softmax, pad)()
    return op, opset, [x.astype(np.float16) if x is not None and x.dtype == np.float32 else x for x in inputs], outputs, attributes


def one_node(op, opset, inputs, outputs, attributes):
    """Returns a model and its inputs. All operands but the first may be constants."""
    named = {f"in{i}": np.asarray(x) for i, x in enumerate(inputs) if x is not None}
    fed = {name: x for name, x in named.items() if name == "in0" or pick(True, False)}
    results = [f"out{i}" for i in range(outputs)]
    node = helper.make_node(op, [f"in{i}" * (x is not None) for i, x in enumerate(inputs)], results, **attributes)
    graph = helper.make_graph(
        [node], op, [helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for n, x in fed.items()],
        [helper.make_empty_tensor_value_info(n) for n in results], [numpy_helper.from_array(x, n) for n, x in named.items() if n not in fed])
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)]), list(fed.values())


def accepted(kind):
    """Draws until ONNX Runtime takes a combination."""
    for _ in range(50):
        model, feed = one_node(*kind())
        try:
            run(model.SerializeToString(), feed)
            return model, feed
        except Exception as error:
            refusal = error
    raise refusal


for kind in (conv, conv_transpose, pool, wide_pool, suppression, power, recurrent, resize, slicing, pad, reduction, softmax, indexing,
             einsum, signal, quantized, sampling, withdrawn, half):
    for number in range(int(sys.argv[2])):
        model, feed = accepted(kind)
        folder = Path(sys.argv[1], f"{kind.__name__}_{number}")
        folder.mkdir(parents=True)
        onnx.save(model, folder / "model.onnx")
        write_sets(folder, [feed])
