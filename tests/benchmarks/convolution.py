"""`make bench-convolution`: a convolutional training step beside PyTorch's, in float32."""

import statistics
import time

import numpy as np
import torch
from common import write_report
from torch import nn

from dbnrun.backend import create_backend, use_backend
from dbnrun.config.layers import ConvolutionSettings, compute_shapes
from dbnrun.config.stages import NetworkSettings
from dbnrun.data.loader import DataLoader
from dbnrun.tasks import Classification
from dbnrun.training.stages.finetuning import Finetuning
from dbnrun.training.stages.network_stage import LabelledDataset
from dbnrun.training.trainer import Trainer

BATCH_SIZE, STEP_COUNT, ROUNDS, PAUSE = 64, 12, 5, 0.1
NETWORKS = {  # the image's shape, the first kernel, and each block's filters
    "28×28, 16-32-64": ((28, 28, 1), 5, (16, 32, 64)),
    "32×32×3, 32-64-128": ((32, 32, 3), 3, (32, 64, 128)),
    "32×96, 16-32-64": ((32, 96, 1), 5, (16, 32, 64)),
    "untuned: 48×40×3, 24-48": ((48, 40, 3), 5, (24, 48)),
}


def build_dbnrun_epoch(backend_name, shapes, x, y):
    settings = NetworkSettings(
        optimiser="adam",
        learning_rate=1e-3,
        activation="rectified",
        batch_size=BATCH_SIZE,
        max_epochs=100,
        keep="last",
    )
    with use_backend(backend := create_backend(backend_name)):
        train = LabelledDataset(DataLoader.from_array(x), y)
        stage = Finetuning(settings, shapes, Classification("0123456789"), [], train)
        trainer = Trainer("finetune", 0, stage)

    def run_epoch():
        with use_backend(backend):
            trainer.run_epoch()

    return run_epoch


def build_torch_epoch(shapes, x, y):
    *blocks, width = shapes
    layers = []
    for g in blocks:
        layers += [
            nn.Conv2d(g.channels, g.filter_count, g.kernel_height, 1, g.pad_height, bias=False)
        ]
        layers += [nn.MaxPool2d(2, ceil_mode=True), nn.BatchNorm2d(g.filter_count), nn.ReLU(True)]
    layers += [nn.Flatten(), nn.Linear(blocks[-1].output_count, width), nn.ReLU(True)]
    network = nn.Sequential(*layers, nn.Linear(width, 10)).to(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(network.parameters(), fused=True)
    images = torch.from_numpy(x).view(-1, *blocks[0][:3]).permute(0, 3, 1, 2)

    def run_epoch():
        for rows in torch.randperm(len(x)).split(BATCH_SIZE):
            optimizer.zero_grad()
            batch = images[rows].contiguous(memory_format=torch.channels_last)
            nn.functional.cross_entropy(network(batch), torch.from_numpy(y)[rows]).backward()
            optimizer.step()

    return run_epoch


def measure_network(image_shape, kernel, filter_counts):
    """Return each contender's median milliseconds for one step."""
    layers = [
        ConvolutionSettings(conv=count, kernel=3 if index else kernel)
        for index, count in enumerate(filter_counts)
    ]
    shapes, rng = compute_shapes([*layers, 128], image_shape), np.random.default_rng(0)
    x = rng.standard_normal((BATCH_SIZE * STEP_COUNT, shapes[0].input_count), np.float32)
    y = rng.integers(10, size=len(x))
    contenders = [build_dbnrun_epoch(name, shapes, x, y) for name in ("numpy", "torch")]
    seconds = {run_epoch: [] for run_epoch in [*contenders, build_torch_epoch(shapes, x, y)]}
    for _ in range(1 + ROUNDS):
        for run_epoch, times in seconds.items():
            time.sleep(PAUSE)
            started = time.perf_counter()
            run_epoch()
            times.append(time.perf_counter() - started)
    return [1000 * statistics.median(times[1:]) / STEP_COUNT for times in seconds.values()]


if __name__ == "__main__":
    rows = []
    for title, network in NETWORKS.items():
        *ours, theirs = measure_network(*network)
        rows.append([title, *(f"{ms:.1f}" for ms in (*ours, theirs))])
        rows[-1] += [f"{theirs / ms:.2f}" for ms in ours]
    header = ["network", "numpy", "backend=torch", "PyTorch", "÷ numpy", "÷ backend=torch"]
    write_report("convolution", {"Milliseconds for one step": (header, rows)})
