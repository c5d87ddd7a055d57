"""The peer of BenchmarkLoader.

  make FOLDER COUNT WIDTH HEIGHT EXTENSION   writes images with the spectrum of photographs
  time FOLDER SIZE                           prints torchvision's seconds for an image, at its
                                             best number of workers
"""
import os
import sys
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torchvision import datasets, transforms

DISTINCT = 2


def photograph(width, height, random):
    frequency = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width)) + 1 / width

    def noise(slope):
        field = np.fft.irfft2(np.fft.rfft2(random.normal(size=(height, width))) / frequency**slope, (height, width))
        return field / field.std()

    planes = [128 + 50 * noise(1.3), 128 + 15 * noise(1.8), 128 + 15 * noise(1.8)]
    return Image.fromarray(np.stack(planes, -1).clip(0, 255).astype(np.uint8), "YCbCr").convert("RGB")


def make(folder, count, width, height, extension):
    paths = [Path(folder, "class", f"{i}.{extension}") for i in range(int(count))]
    paths[0].parent.mkdir()
    for i, path in enumerate(paths):
        if i < DISTINCT:
            photograph(int(width), int(height), np.random.default_rng(i)).save(path, quality=85)
        else:
            os.link(paths[i % DISTINCT], path)


def seconds(images, workers):
    loader = torch.utils.data.DataLoader(images, batch_size=16, num_workers=workers, persistent_workers=workers > 0)
    next(iter(loader))  # starting the workers is not counted
    epochs = []
    for _ in range(2):
        start = time.perf_counter()
        for _ in loader:
            pass
        epochs.append(time.perf_counter() - start)
    return min(epochs) / len(images)


def measure(folder, size):
    steps = [
        transforms.Resize(int(size) * 256 // 224),
        transforms.CenterCrop(int(size)),
        transforms.ToTensor(),
        transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ]
    images = datasets.ImageFolder(folder, transforms.Compose(steps))
    print(min(seconds(images, workers) for workers in (0, os.cpu_count())))


if __name__ == "__main__":
    {"make": make, "time": measure}[sys.argv[1]](*sys.argv[2:])
