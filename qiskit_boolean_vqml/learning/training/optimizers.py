"""The built-in optimizers.

SciPy's L-BFGS-B reaches the same losses in as many evaluations, but spends more on a step than
a small model does on its gradient, so whole fits take up to 2.7 times as long with it. Both
optimizers here take each weight's natural size, ``units``, so that fitting ``1000 * y`` is the
same problem as fitting ``y``.
"""

import math

import numpy as np

from ..._utils.arrays import Floats
from ..._utils.compiled.jit import kernel
from .cost import TrainingCost
from .monitor import Monitor

_MEMORY = 20
_SUFFICIENT_DECREASE, _CURVATURE = 1e-4, 0.9
_LINE_SEARCH_TRIALS = 20
_SLOW_STEPS = 3  # a single slow step may only be leaving a saddle

_MOMENTUM, _AVERAGING = 0.8, 0.99


def lbfgs(cost: TrainingCost, weights: Floats, units: Floats, monitor: Monitor, tol: float) -> None:
    """Descend until steps lower the loss by less than the fraction ``tol``."""
    moves, changes = np.empty((2, _MEMORY, len(weights)))
    curvatures, metric = np.zeros(_MEMORY), units * units
    loss, gradient = cost(weights)
    monitor.step(weights, loss)
    negligible = 1e-4 * loss  # keeps the test meaningful as an exact fit's loss goes to zero
    earlier, earlier_gradient = weights, gradient
    count = slow = 0
    while slow < _SLOW_STEPS:
        direction, derivative = _direction(
            moves, changes, curvatures, count, metric, weights, earlier, gradient, earlier_gradient
        )
        monitor.require_finite(derivative, "gradient")
        found = line_search(cost, monitor, weights, loss, direction, derivative)
        if found is None:
            return
        earlier, earlier_gradient, earlier_loss = weights, gradient, loss
        weights, loss, gradient = found
        monitor.step(weights, loss)
        slow = slow + 1 if earlier_loss - loss <= tol * (loss + negligible) else 0
        count += 1


def line_search(
    cost: TrainingCost,
    monitor: Monitor,
    start: Floats,
    loss: float,
    direction: Floats,
    derivative: float,
) -> tuple[Floats, float, Floats] | None:
    """Return a point that meets the weak Wolfe conditions, or failing that any lower one."""
    short, long, length = 0.0, math.inf, 1.0
    found = None
    for _ in range(_LINE_SEARCH_TRIALS):
        if -derivative * length <= 1e-15 * loss:
            break
        weights = start + direction if length == 1.0 else start + length * direction
        value, gradient = cost(weights)
        monitor.require_finite(value)
        if value <= loss + _SUFFICIENT_DECREASE * length * derivative:
            found, short = (weights, value, gradient), length
            if _dot(gradient, direction) >= _CURVATURE * derivative:
                break
        else:
            long = length
        if short:
            length = min(4 * short, (short + long) / 2)
        else:  # the minimum of the parabola through what is known
            length *= max(0.1, -derivative * length / (2 * (value - loss - derivative * length)))
    return found


@kernel
def _dot(left: Floats, right: Floats) -> float:
    """Unlike BLAS, this rounds the same way whatever the number of threads."""
    total = 0.0
    for index in range(len(left)):
        total += left[index] * right[index]
    return total


@kernel
def _direction(
    moves: Floats,
    changes: Floats,
    curvatures: Floats,
    count: int,
    metric: Floats,
    weights: Floats,
    earlier: Floats,
    gradient: Floats,
    earlier_gradient: Floats,
) -> tuple[Floats, float]:
    """Remember step number ``count``; return the two-loop direction and the derivative along it."""
    size, newest = len(weights), count % _MEMORY
    direction, scales = np.empty(size), np.empty(_MEMORY)
    gradient_norm = change_norm = 0.0
    for index in range(size):
        change = gradient[index] - earlier_gradient[index]
        moves[newest, index] = weights[index] - earlier[index]
        changes[newest, index] = change
        direction[index] = -gradient[index]
        gradient_norm += metric[index] * gradient[index] * gradient[index]
        change_norm += metric[index] * change * change
    curvatures[newest] = _dot(moves[newest], changes[newest])
    for age in range(_MEMORY):
        slot = (newest - age) % _MEMORY
        if curvatures[slot] > 0:  # otherwise the slot is unused, or would spoil the descent
            scales[slot] = scale = _dot(moves[slot], direction) / curvatures[slot]
            for index in range(size):
                direction[index] -= scale * changes[slot, index]
    if curvatures[newest] > 0:
        scale = curvatures[newest] / change_norm
    else:  # with no curvature to go by, try a step of one unit
        scale = 1 / math.sqrt(gradient_norm) if gradient_norm else 0.0
    for index in range(size):
        direction[index] *= scale * metric[index]
    for age in range(_MEMORY):
        slot = (newest + 1 + age) % _MEMORY
        if curvatures[slot] > 0:
            scale = scales[slot] - _dot(changes[slot], direction) / curvatures[slot]
            for index in range(size):
                direction[index] += scale * moves[slot, index]
    return direction, _dot(gradient, direction)


def adam(
    cost: TrainingCost,
    weights: Floats,
    units: Floats,
    monitor: Monitor,
    steps: int,
    learning_rate: float,
) -> Floats:
    """Take ADAM steps that shrink to zero on a cosine, which averages the noise away.

    No step aims below a loss of zero (Polyak's rule), so weights that fit well are not thrown off.
    """
    mean, mean_square = np.zeros((2, len(weights)))
    level = 0.0  # the recent loss; a single batch may have none by luck
    for step in range(steps):
        loss, gradient = cost(weights)
        monitor.step(weights, loss)
        rate = learning_rate * math.cos(0.5 * math.pi * step / steps) ** 2
        level = max(loss, _MOMENTUM * level)
        weights, total = _adam_step(
            weights, gradient, mean, mean_square, units, rate, level, step + 1.0
        )
        monitor.require_finite(total, "gradient")
        cost.next_batch()
    return weights


@kernel
def _adam_step(
    weights: Floats,
    gradient: Floats,
    mean: Floats,
    mean_square: Floats,
    units: Floats,
    rate: float,
    loss: float,
    count: float,
) -> tuple[Floats, float]:
    """Update the moments; return the next weights and the sum of the mean squares."""
    total = 0.0
    for index in range(len(weights)):
        derivative = gradient[index] * units[index]
        mean[index] += (1 - _MOMENTUM) * (derivative - mean[index])
        mean_square[index] += (1 - _AVERAGING) * (derivative * derivative - mean_square[index])
        total += mean_square[index]
    rate *= math.sqrt(1 - _AVERAGING**count) / (1 - _MOMENTUM**count)
    floor = 1e-6 * math.sqrt(total) + 1e-300  # a weight with no effect must not follow rounding
    move, fall = np.empty(len(weights)), 0.0
    for index in range(len(weights)):
        size = math.sqrt(mean_square[index]) + floor
        move[index] = rate * units[index] * mean[index] / size
        fall += move[index] * mean[index] / (units[index] * (1 - _MOMENTUM**count))
    share = loss / fall if fall > loss else 1.0
    for index in range(len(weights)):
        move[index] = weights[index] - share * move[index]
    return move, total
