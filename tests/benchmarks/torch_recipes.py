"""Nets and RBMs in PyTorch, with fused Adam. With `half`, the products are in bfloat16."""

import math
from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional


def _train(recipe, row_count, parameters, compute_gradients, graphs):
    """Run Adam under a cosine schedule. `compute_gradients` takes a batch's row indices."""
    weights, biases = ([p for p in parameters if (p.ndim > 1) == flag] for flag in (True, False))
    groups = [{"params": weights, "weight_decay": recipe.l2}, {"params": biases}]
    device, count = weights[0].device, row_count // recipe.batch
    rate = torch.zeros((), device=device) if graphs else 0.0
    adam = torch.optim.Adam(groups, rate, fused=True, capturable=graphs)
    indices, graph = torch.zeros(recipe.batch, dtype=torch.long, device=device), None

    def step(batch):
        adam.zero_grad()
        compute_gradients(batch)
        adam.step()

    for epoch in range(recipe.epochs):
        order = torch.randperm(row_count, device=device)[: count * recipe.batch].view(count, -1)
        for number, batch in enumerate(order):
            progress = (epoch + (number + 0.5) / count) / recipe.epochs
            factor = min(1, progress / 0.02) * (1 + math.cos(math.pi * progress)) / 2
            if not graphs:
                for group in adam.param_groups:
                    group["lr"] = recipe.rate * factor
                step(batch)
                continue
            rate.fill_(recipe.rate * factor)
            indices.copy_(batch)
            if not epoch and number < 3:  # warm-up
                step(indices)
                continue
            if not graph:
                with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                    step(indices)
            graph.replay()


def _apply_dropout(x, fraction):
    """On a CPU, this is quicker than PyTorch's own dropout."""
    if x.is_cuda:
        return functional.dropout(x, fraction)
    return x * (torch.rand_like(x) >= fraction).to(x.dtype).div_(1 - fraction) if fraction else x


def network(recipe, x, y, test, half=False, device="cpu", graphs=False):
    """The outputs for the test rows. Without y it is an autoencoder."""
    torch.manual_seed(0)
    x, mean, test = (torch.as_tensor(array, device=device) for array in (x, x.mean(axis=0), test))
    y = None if y is None else torch.as_tensor(y, device=device)
    centred = (x - mean).to(torch.bfloat16 if half else torch.float32)
    sizes, code = [x.shape[1], *recipe.layers], len(recipe.layers) if y is None else None
    layers = nn.ModuleList(
        nn.Linear(*shape) for shape in pairwise(sizes + (sizes[-2::-1] if y is None else [10]))
    ).to(device)
    for layer in layers:
        nn.init.xavier_normal_(layer.weight)
        nn.init.zeros_(layer.bias)

    def compute_outputs(a, dropouts=(0, 0)):
        with torch.autocast(device, torch.bfloat16, enabled=half, cache_enabled=not graphs):
            for number, layer in enumerate(layers):
                a = a.relu_() if number and number != code else a
                a = layer(_apply_dropout(a, dropouts[number > 0]))
        return a.float()

    def compute_gradients(rows):
        z = compute_outputs(centred[rows], recipe.dropouts)
        if y is None:
            z.backward((z.detach().sigmoid() - x[rows]) / len(rows))
        else:
            functional.cross_entropy(z, y[rows], label_smoothing=recipe.smoothing).backward()

    _train(recipe, len(x), list(layers.parameters()), compute_gradients, graphs)
    with torch.no_grad():
        return compute_outputs(test - mean).cpu().numpy()


def _shift_and_flip(images, shift):
    """Crop each image at a random offset of its padded copy, and mirror half of them."""
    n, _, height, width = images.shape
    rows, columns = (
        (torch.arange(size) + torch.randint(-shift, shift + 1, (n, 1))).clip(0, size - 1)
        for size in (height, width)
    )
    columns = torch.where(torch.rand(n, 1) < 0.5, columns, columns.flip(1))
    pixels = images.permute(0, 2, 3, 1)[
        torch.arange(n)[:, None, None], rows[..., None], columns[:, None]
    ]
    return pixels.permute(0, 3, 1, 2)


def convolutional_network(recipe, x, y, test, half=False):
    """The predictions for the test images: classes or, where y is a matrix, best CTC paths."""
    torch.manual_seed(0)
    mean, std = x.mean(), x.std()
    x, test = (torch.as_tensor((a - mean) / std).permute(0, 3, 1, 2) for a in (x, test))
    y, is_text, (*filter_counts, width) = torch.as_tensor(y), y.ndim == 2, recipe.layers
    layers = []
    for index, shape in enumerate(pairwise([x.shape[1], *filter_counts])):
        layers += [nn.Conv2d(*shape, 3, padding=1, bias=False)]
        layers += [nn.MaxPool2d((2, 1) if is_text and index > 1 else 2)]
        layers += [nn.BatchNorm2d(shape[1]), nn.ReLU(True)]
    _, channels, rows, columns = nn.Sequential(*layers)(x[:2]).shape
    if is_text:  # a unit of each frame sees the whole height and five columns
        layers += [nn.Conv2d(channels, width, (rows, 5), padding=(0, 2), bias=False)]
        layers += [nn.BatchNorm2d(width), nn.ReLU(True), nn.Conv2d(width, 1 + int(y.max()), 1)]
        nn.init.zeros_(layers[-1].bias).data[0] = math.log(y.max() * (columns / y.shape[1] - 1))
    else:
        layers += [nn.Flatten(), nn.Linear(channels * rows * columns, width), nn.ReLU(True)]
        layers += [nn.Linear(width, 10)]
    net = nn.Sequential(*layers).to(memory_format=torch.channels_last)

    def compute_outputs(images):
        with torch.autocast("cpu", torch.bfloat16, enabled=half):
            return net(images.contiguous(memory_format=torch.channels_last)).float()

    def compute_gradients(rows):
        if not is_text:
            z = compute_outputs(_shift_and_flip(x[rows], recipe.shift))
            return functional.cross_entropy(z, y[rows], label_smoothing=recipe.smoothing).backward()
        log_p = compute_outputs(x[rows])[:, :, 0].permute(2, 0, 1).log_softmax(2)
        lengths = ([size] * len(rows) for size in (columns, y.shape[1]))
        return (functional.ctc_loss(log_p, y[rows], *lengths) * y.shape[1]).backward()

    _train(recipe, len(x), list(net.parameters()), compute_gradients, False)
    net.eval()
    with torch.no_grad():
        return torch.cat([compute_outputs(chunk).argmax(1) for chunk in test.split(100)]).numpy()


@torch.no_grad()
def rbm(recipe, x, half=False, device="cpu", graphs=False):
    """Persistent CD on centred inputs."""
    torch.manual_seed(0)
    kind = torch.bfloat16 if half else torch.float32
    x, mean = (torch.as_tensor(array, device=device) for array in (x, x.mean(axis=0)))
    x, offset = x.to(kind), mean.to(kind)
    weights = 0.01 * torch.randn(len(mean), *recipe.layers, device=device)
    parameters = [weights, mean.logit(1e-3), torch.zeros(*recipe.layers, device=device)]
    h = torch.full((recipe.batch, *recipe.layers), 0.5, dtype=kind, device=device)

    def get_uncentred():
        return weights, parameters[1], parameters[2] - mean @ weights

    def sample(p):
        return (torch.rand(p.shape, device=device) < p).to(kind)

    def compute_gradients(rows):
        v0, (w, b, c) = x[rows], (p.to(kind) for p in get_uncentred())
        h0 = torch.addmm(c, v0, w).sigmoid_()
        for _ in range(recipe.steps):
            v = sample(torch.addmm(b, sample(h), w.T).sigmoid_())
            torch.addmm(c, v, w, out=h).sigmoid_()
        dw = (torch.cat([v, v0]) - offset).T @ (torch.cat([h, -h0]) / len(h))
        gradients = [dw, (v - v0).mean(0), (h - h0).mean(0)]
        for p, gradient in zip(parameters, gradients, strict=True):
            p.grad = gradient.float()

    _train(recipe, len(x), parameters, compute_gradients, graphs)
    return [p.cpu().numpy() for p in get_uncentred()]
