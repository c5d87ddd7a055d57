"""usage: dynamic.py FOLDER

Exports small PyTorch models, with random weights, whose shapes or control flow
follow from their inputs.
"""
import sys
from pathlib import Path

import onnx
import torch
from onnxruntime.transformers.float16 import convert_float_to_float16
from torch import nn
from torch.nn import functional
from torchvision.models import detection
from torchvision.ops import MultiScaleRoIAlign

from cases import write_sets


def block(inputs, outputs, stride=1):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs), nn.SiLU())


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.top, self.bottom, self.head = block(3, 8), block(8, 8), nn.ConvTranspose2d(16, 2, 2, 2)

    def forward(self, x):
        top = self.top(x)
        bottom = self.bottom(functional.interpolate(top, scale_factor=0.5, mode="bilinear", align_corners=True))
        bottom = functional.interpolate(functional.max_pool2d(bottom, 5, 1, 2), top.shape[2:], mode="bilinear")
        return self.head(torch.cat([top, bottom], 1)).softmax(1)


class Packed(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.GRU(6, 8, 2, bidirectional=True, batch_first=True)

    def forward(self, x, lengths):
        y, last = self.rnn(nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False))
        return nn.utils.rnn.pad_packed_sequence(y)[0], last


class Decoder(nn.Module):
    """Attends to a moving window, and stops on its own state."""

    def __init__(self):
        super().__init__()
        self.cell = nn.Linear(6, 6)

    def forward(self, x):
        state, outputs, step = x[:, 0], [], 0
        while step < x.size(1) and bool(state.max() < 3):
            state = self.cell(state).tanh() + x[:, step:step + 3].mean(1) * (1 + step / 8)
            outputs.append(state)
            step += 1
        return torch.stack(outputs)


class Detector(nn.Module):
    def __init__(self, threshold):
        super().__init__()
        backbone, pool = nn.Sequential(block(3, 8, 2), block(8, 8, 2)), MultiScaleRoIAlign(["0"], 3, 2)
        backbone.out_channels = 8
        self.model = detection.MaskRCNN(
            backbone, 3, min_size=32, max_size=48, box_roi_pool=pool, mask_roi_pool=pool, mask_head=nn.Conv2d(8, 256, 1),
            rpn_anchor_generator=detection.anchor_utils.AnchorGenerator(((8, 16),), ((0.5, 2),)),
            rpn_post_nms_top_n_test=10, box_detections_per_img=4, box_score_thresh=threshold)

    def forward(self, x):
        return tuple(self.model([x])[0].values())


def export(name, model, opset, axes, feeds, half=False):
    folder, names = Path(sys.argv[1], name), [f"x{i}" for i in range(len(axes))]
    folder.mkdir(parents=True)
    path = folder / "model.onnx"
    torch.onnx.export(model.eval(), feeds[0], path, dynamo=False, opset_version=opset, input_names=names, dynamic_axes=dict(zip(names, axes)))
    if half:
        onnx.save(convert_float_to_float16(onnx.load(path)), path)
    write_sets(folder, [[(x.half() if half else x).numpy() for x in feed] for feed in feeds])


torch.manual_seed(0)
images = [(torch.randn(1, 3, 12, 16),), (torch.randn(2, 3, 15, 21),)]
export("unet", UNet(), 11, [[0, 2, 3]], images)
export("unet_float16", UNet(), 17, [[0, 2, 3]], images, half=True)
export("packed", Packed(), 14, [[0, 1], [0]], [(torch.randn(len(n), 9, 6), torch.tensor(n)) for n in ([9, 2], [3, 7, 1])])
export("decoder", torch.jit.script(Decoder()), 13, [[0, 1]], [(torch.randn(1, 4, 6),), (torch.randn(2, 60, 6),)])
for name, threshold in ("detector", 0.05), ("detector_finds_nothing", 0.99):
    export(name, Detector(threshold), 16, [[1, 2]], [(torch.rand(3, 32, 32),), (torch.rand(3, 30, 41),)])
