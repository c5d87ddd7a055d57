"""The peers of the convolutional and attending models in architectures.go."""
import torch
from torch import nn
from torch.nn import functional as F
from torchvision import models

WIDTH, HEADS, BLOCKS, SYMBOLS = 256, 4, 4, 96


class Residual(nn.Sequential):
    def __init__(self, *layers, weight=1):
        super().__init__(*layers)
        self.weight = weight

    def forward(self, x):
        return torch.add(x, super().forward(x), alpha=self.weight)


class Permute(nn.Module):
    def __init__(self, *order):
        super().__init__()
        self.order = order

    def forward(self, x):
        return x.permute(self.order)


class SelfAttention(nn.MultiheadAttention):
    def forward(self, x):
        return super().forward(x, x, x, need_weights=False)[0]


def transformer():
    blocks = [nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, 0.0, "gelu", batch_first=True, norm_first=True) for _ in range(BLOCKS)]
    return nn.Sequential(*blocks, nn.Linear(WIDTH, SYMBOLS), nn.Flatten(0, 1))


def conformer(dropout=0.1):
    def feed_forward():
        return Residual(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.SiLU(), nn.Dropout(dropout),
                        nn.Linear(4 * WIDTH, WIDTH), nn.Dropout(dropout), weight=0.5)

    def block():
        attention = Residual(nn.LayerNorm(WIDTH), SelfAttention(WIDTH, HEADS, dropout, batch_first=True), nn.Dropout(dropout))
        convolution = Residual(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 2 * WIDTH), nn.GLU(),
            Permute(0, 2, 1), nn.Conv1d(WIDTH, WIDTH, 31, padding=15, groups=WIDTH), nn.BatchNorm1d(WIDTH), Permute(0, 2, 1),
            nn.SiLU(), nn.Linear(WIDTH, WIDTH), nn.Dropout(dropout))
        return nn.Sequential(feed_forward(), attention, convolution, feed_forward(), nn.LayerNorm(WIDTH))

    return nn.Sequential(nn.Linear(80, WIDTH), *(block() for _ in range(BLOCKS)), nn.Linear(WIDTH, SYMBOLS), nn.Flatten(0, 1))


def two_layers(inputs, outputs):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(),
                         nn.Conv2d(outputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU())


class Level(nn.Module):
    def __init__(self, inputs, width):
        super().__init__()
        self.down, self.up = two_layers(inputs, width), two_layers(3 * width, width)
        self.inner = two_layers(width, 256) if width == 128 else Level(width, 2 * width)

    def forward(self, x):
        x = self.down(x)
        below = F.interpolate(self.inner(F.max_pool2d(x, 2)), scale_factor=2, mode="bilinear")
        return self.up(torch.cat([x, below], 1))


def unet():
    return nn.Sequential(Level(3, 32), nn.Conv2d(32, 8, 1), Permute(0, 2, 3, 1), nn.Flatten(0, 2))


IMAGE = (64, (3, 224, 224), 1, 1000)
# The model, the batch, one sample's shape, its number of labels, and the classes.
MODELS = {
    "mobilenet-v2": (models.mobilenet_v2, *IMAGE),
    "resnet50": (models.resnet50, *IMAGE),
    "efficientnet-b0": (lambda: models.efficientnet_b0(stochastic_depth_prob=0), *IMAGE),
    "convnext-tiny": (lambda: models.convnext_tiny(stochastic_depth_prob=0), *IMAGE),
    "unet": (unet, 8, (3, 256, 256), 256 * 256, 8),
    "transformer": (transformer, 32, (512, WIDTH), 512, SYMBOLS),
    "conformer": (conformer, 32, (400, 80), 400, SYMBOLS),
}


def training(build, batch, shape, labels, classes):
    def make(device):
        rows = batch // 4 if device == "cpu" else batch
        return build(), torch.randn(rows, *shape), torch.randint(classes, (rows * labels,)), "adam"

    return make


def inferring(build, batch, shape):
    return lambda device: (build(), torch.randn(batch, *shape), None, None)


WORKLOADS = {name: training(*model) for name, model in MODELS.items()} | {
    name + suffix: inferring(build, batch, shape)
    for name, (build, _, shape, _, _) in MODELS.items() for suffix, batch in (("-infer", 1), ("-infer-64", 64))}

ATTENTION = {
    "attention-short": dict(batch=64, heads=4, queries=32, keys=32, width=32, gradient=True),
    "attention-long": dict(batch=1, heads=8, queries=2048, keys=2048, width=64, gradient=True, causal=True),
    "attention-infer": dict(batch=1, heads=12, queries=384, keys=384, width=64),
    "attention-step": dict(batch=1, heads=8, queries=1, keys=1024, width=64),
}


def attention_step(device, dtype, batch, heads, queries, keys, width, gradient=False, causal=False):
    *operands, dy = (torch.randn(batch, steps, heads, width, device=device, dtype=dtype).transpose(1, 2).requires_grad_(gradient)
                     for steps in (queries, keys, keys, queries))

    def step():
        y = F.scaled_dot_product_attention(*operands, is_causal=causal)
        return torch.autograd.grad(y, operands, dy) if gradient else y

    return step
