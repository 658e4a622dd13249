"""The PyTorch implementation of each op that `backend/ops.py` declares and documents.

Except for `to_numpy`, none waits for the device or has a shape that depends on values.
"""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import array_api_compat.torch
import torch
from numpy.random import Generator
from torch.nn import functional

from dbnrun.arrays import Array
from dbnrun.backend.geometry import Geometry
from dbnrun.backend.groups import Groups
from dbnrun.backend.numpy.updates import ADAM_BETA2, ADAM_EPSILON
from dbnrun.backend.torch.state import Tensor, get_generator, state, to_tensor

xp = array_api_compat.torch
sigmoid, relu, softplus = torch.sigmoid, torch.relu, functional.softplus
_constants: dict[int, dict[Any, Tensor]] = {}


def to_numpy(x: Tensor) -> Tensor:
    return x.cpu().numpy()


def to_device_of(x: Tensor, constant: Array) -> Tensor:
    if x.device.type == "cpu":  # the tensor shares memory with `constant`
        return to_tensor(constant, x.device)
    if id(constant) not in _constants:
        weakref.finalize(constant, _constants.pop, id(constant))
    copies = _constants.setdefault(id(constant), {})
    if x.device not in copies:
        copies[x.device] = to_tensor(constant, x.device)
    return copies[x.device]


def _matmul(a: Tensor, b: Tensor) -> Tensor:
    if not state.uses_bfloat16:
        return torch.mm(a, b)
    if a.is_cuda:
        return torch.mm(a.bfloat16(), b.bfloat16(), out_dtype=torch.float32)
    return torch.mm(a.bfloat16(), b.bfloat16()).float()


def linear(x: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    return _matmul(x, weights).add_(bias) if state.uses_bfloat16 else torch.addmm(bias, x, weights)


def matmul_transposed(x: Tensor, weights: Tensor, output_mask: Tensor) -> Tensor:
    return _matmul(x, weights.T)


def sum_outer_products(pairs: list[tuple[Tensor, Tensor]]) -> Tensor:
    a, b = pairs[0] if len(pairs) == 1 else map(torch.cat, zip(*pairs, strict=True))
    return _matmul(a.T, b)


def matvec(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


def prepare_for_transposes(weights: Tensor, row_count: int, product_count: int) -> Tensor:
    return weights


def _to_maps(x: Tensor, *shape: int) -> Tensor:
    """View flat rows as PyTorch's (n, channels, height, width), in channels-last memory."""
    return x.reshape(-1, *shape).permute(0, 3, 1, 2)


def _to_rows(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1).reshape(len(maps), -1)


def _to_filters(weights: Tensor, g: Geometry) -> Tensor:
    return _to_maps(weights.T.contiguous(), g.kernel_height, g.kernel_width, g.channels)


def _to_product_precision(x: Tensor) -> Tensor:
    return x.bfloat16() if state.uses_bfloat16 else x


def convolve(x: Tensor, weights: Tensor, bias: Tensor, g: Geometry) -> tuple[Tensor, Tensor]:
    operands = _to_maps(x, g.height, g.width, g.channels), _to_filters(weights, g)
    padding, pool = (g.pad_height, g.pad_width), (g.pool_height, g.pool_width)
    z = torch.conv2d(*map(_to_product_precision, operands), padding=padding)
    z, switches = z if bias is None else z + _to_maps(bias, *g.map_shape), None
    if pool != (1, 1):
        z, switches = functional.max_pool2d(z, pool, ceil_mode=True, return_indices=True)
    return _to_rows(z).to(x.dtype), switches


def _unpool(delta: Tensor, switches: Tensor, g: Geometry) -> Tensor:
    maps = _to_product_precision(_to_maps(delta, *g.output_shape))
    if switches is None:
        return maps
    template = _to_maps(maps.new_empty((len(delta), *g.map_shape)), *g.map_shape)
    pool = g.pool_height, g.pool_width
    return torch.ops.aten.max_pool2d_with_indices_backward(
        maps, template, pool, pool, (0, 0), (1, 1), True, switches
    )


def _backpropagate(x: Tensor, weights: Tensor, maps: Tensor, g: Geometry, operand: int) -> Tensor:
    """Return the gradient of `x` if `operand` is 0, or of `weights` if it is 1, as flat rows."""
    operands = _to_maps(x, g.height, g.width, g.channels), _to_filters(weights, g)
    options = (1, 1), (g.pad_height, g.pad_width), (1, 1), False, (0, 0), 1
    mask = [index == operand for index in range(3)]
    gradients = torch.ops.aten.convolution_backward(
        maps, *map(_to_product_precision, operands), None, *options, mask
    )
    return _to_rows(gradients[operand]).to(x.dtype)


def convolve_transposed(delta: Tensor, switches: Tensor, weights: Tensor, g: Geometry) -> Tensor:
    x = delta.new_empty((len(delta), g.input_count))
    return _backpropagate(x, weights, _unpool(delta, switches, g), g, 0)


def correlate(x: Tensor, delta: Tensor, switches: Tensor, g: Geometry) -> Tensor:
    return _backpropagate(x, x.new_empty(g.weight_shape), _unpool(delta, switches, g), g, 1).T


def sum_row_products(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    return a.sum(0), (a * b).sum(0)


def combine_linearly(terms: list[tuple[Tensor, Tensor]], offset: Tensor) -> Tensor:
    result = torch.addcmul(offset, *terms[0])
    for term in terms[1:]:
        result.addcmul_(*term)
    return result


def invert_matrix(matrix: Tensor) -> Tensor:
    return torch.linalg.inv_ex(matrix)[0]  # unlike inv, it does not wait for the device


def sum_rows(x: Tensor) -> Tensor:
    return x.sum(0)


def mean_rows(x: Tensor) -> Tensor:
    return x.mean(0)


def sum_precisely(x: Tensor) -> Tensor:
    return x.sum(-1, dtype=torch.float32 if x.is_mps else torch.float64)


def log_softmax(logits: Tensor) -> Tensor:
    return logits.log_softmax(1)


def sigmoid_backward(gradient: Tensor, output: Tensor, keep_probability: float) -> Tensor:
    return gradient * torch.addcmul(output, output, output, value=-keep_probability)


def relu_backward(gradient: Tensor, output: Tensor, keep_probability: float) -> Tensor:
    result = torch.ops.aten.threshold_backward(gradient, output, 0)
    return result if keep_probability == 1 else result.mul_(1 / keep_probability)


def max_groups(x: Tensor, groups: Groups) -> Tensor:
    indices = to_device_of(x, groups.indices).expand(x.shape)
    maxima = x.new_empty((*x.shape[:-1], len(groups.sizes)))
    return maxima.scatter_reduce_(-1, indices, x, "amax", include_self=False)


def sum_groups(x: Tensor, groups: Groups) -> Tensor:
    return x @ to_device_of(x, groups.membership)  # `scatter_add` is not deterministic on a GPU


def repeat_groups(x: Tensor, groups: Groups) -> Tensor:
    return x.gather(-1, to_device_of(x, groups.indices).expand(*x.shape[:-1], -1))


def find_smallest(x: Tensor, k: int) -> tuple[Tensor, ...]:
    return tuple(x.topk(k, largest=False))


def replace_rows(x: Tensor, mask: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    return torch.where(mask[:, None], function(x), x)


def interpolate_bilinear(images: Tensor, coordinates: Tensor, shape: Sequence[int]) -> Tensor:
    n, (height, width) = len(images), shape[:2]
    y, x = coordinates.view(n, 2, height, width).unbind(1)
    grid = torch.stack([x * (2 / max(1, width - 1)), y * (2 / max(1, height - 1))], dim=-1).sub_(1)
    channels = images.float().reshape(n, height, width, -1).permute(0, 3, 1, 2)
    result = functional.grid_sample(channels, grid.clamp_(-1, 1), align_corners=True)
    return result.permute(0, 2, 3, 1).reshape(n, -1)


def sample_uniform(x: Tensor, rng: Generator) -> Tensor:
    if x.is_cpu:  # NumPy's generator is several times faster
        return torch.from_numpy(rng.random(x.shape, "float32"))
    return torch.rand(x.shape, generator=get_generator(x.device, rng), device=x.device)


def sample_bernoulli(logits: Tensor, rng: Generator) -> Tensor:
    return torch.sigmoid(logits).gt_(sample_uniform(logits, rng))


def sample_gaussian(mean: Tensor, rng: Generator) -> Tensor:
    return torch.empty_like(mean).normal_(generator=get_generator(mean.device, rng)).add_(mean)


def sample_categorical(logits: Tensor, groups: Groups, rng: Generator) -> Tensor:
    """The Gumbel-max trick."""
    perturbed = logits - sample_uniform(logits, rng).clamp_(min=1e-20).log_().neg_().log_()
    return perturbed.eq_(repeat_groups(max_groups(perturbed, groups), groups))


def sample_ordinal(z: Tensor, groups: Groups, rng: Generator) -> Tensor:
    states = to_device_of(z, groups.level_states)
    return sample_categorical(z @ states.T, groups.levels, rng) @ states


def run_binary_chains(*_: object) -> None:
    """PyTorch has no fused form, so the sampler takes each step."""


def flip_pixels(x: Tensor, probability: float, rng: Generator) -> Tensor:
    return sample_uniform(x, rng).lt_(probability).sub_(x).abs_()


def dropout(x: Tensor, rate: float, rng: Generator, fill_values: Tensor) -> Tensor:
    if not rate:
        return x
    mask, scale = sample_uniform(x, rng).ge_(rate), 1 / (1 - rate)
    if fill_values is None:
        return mask.mul_(x).mul_(scale)
    return torch.addcmul(fill_values, x - fill_values, mask, value=scale)


def update_sgd(
    w: Tensor,
    gradient: Tensor,
    velocity: Tensor,
    gain: Tensor,
    learning_rate: float,
    weight_decay: float,
    momentum: float,
    gain_rule: tuple[float, float, float, float],
) -> None:
    step = gradient.add(w, alpha=weight_decay) if weight_decay else gradient
    if gain is not None:
        low, high, bonus, penalty = gain_rule
        has_same_sign = step.sign().mul_(velocity.sign()) > 0
        torch.clamp(torch.where(has_same_sign, gain + bonus, gain * penalty), low, high, out=gain)
    if velocity is not None:
        step = torch.add(step, velocity, alpha=momentum, out=velocity)
    step = step if gain is None else gain * step
    w.sub_(step, alpha=learning_rate)


def update_adam(
    w: Tensor,
    gradient: Tensor,
    mean: Tensor,
    square: Tensor,
    step_count: Tensor,
    learning_rate: float,
    weight_decay: float,
    beta1: float,
) -> None:
    """The kernel of `torch.optim.Adam(fused=True)`, which adds ε after the bias correction."""
    torch._fused_adam_(
        [w],
        [gradient.contiguous()],
        [mean],
        [square],
        [],
        [step_count.add_(1).float()],
        lr=learning_rate,
        beta1=beta1,
        beta2=float(ADAM_BETA2),
        weight_decay=weight_decay,
        eps=float(ADAM_EPSILON),
        amsgrad=False,
        maximize=False,
    )


def update_average(average: Tensor, w: Tensor, rate: float) -> None:
    average.lerp_(w, rate)
