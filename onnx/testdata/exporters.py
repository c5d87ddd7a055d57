"""usage: exporters.py FOLDER NAME...

Exports PyTorch models, with random weights, through both of its exporters.
"""
import sys
from pathlib import Path

import torch
import torchvision
from torch import nn

from cases import write_sets


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.head = nn.LSTM(12, 32, num_layers=3, bidirectional=True, batch_first=True), nn.Linear(64, 7)

    def forward(self, x):
        return self.head(self.rnn(x)[0]).log_softmax(-1)


def calibrated(model, shape):
    """Sets batch norm's statistics, without which the outputs vanish or explode."""
    for layer in model.modules():
        if isinstance(layer, torchvision.models.resnet.Bottleneck):
            nn.init.constant_(layer.bn3.weight, 0.2)  # as after training; at 1, rounding errors grow past the tolerance
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1
        if isinstance(layer, nn.Linear):
            nn.init.kaiming_normal_(layer.weight)
    with torch.no_grad():
        model.train()(torch.randn(shape))
    return model.eval()


MODELS = {
    "resnet50": (torchvision.models.resnet50, (2, 3, 96, 96)),
    "mobilenet_v3": (torchvision.models.mobilenet_v3_large, (2, 3, 96, 96)),
    "bilstm": (Tagger, (2, 9, 12)),
}

torch.manual_seed(0)
for name in sys.argv[2:]:
    build, shape = MODELS[name]
    model = calibrated(build(), (8, *shape[1:]))
    feeds = [[torch.randn(batch, *shape[1:]).numpy()] for batch in (2, 3)]
    for exporter, options in {
        "script": dict(dynamo=False, input_names=["x"], dynamic_axes={"x": {0: "batch"}}),
        # onnxscript's optimizer gives one bias to two of ResNet's convolutions, which corrupts the model.
        "dynamo": dict(dynamo=True, optimize=name != "resnet50", dynamic_shapes=({0: "batch"},), verbose=False),
    }.items():
        folder = Path(sys.argv[1], f"{name}_{exporter}")
        folder.mkdir(parents=True)
        torch.onnx.export(model, (torch.randn(shape),), folder / "model.onnx", **options)
        write_sets(folder, feeds)
