"""A QNN as a PyTorch layer. This module needs the ``torch`` extra."""

from __future__ import annotations  # lets the manual build with a stand-in for torch

from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch.autograd.function import once_differentiable

from .._utils.arrays import Inputs, Seed
from .._utils.checks import as_weights
from .base import QNN, check_qnn
from .evaluator import BoundRows
from .input_gradients import InputGradients


class TorchQNN(torch.nn.Module):
    """A layer from inputs, shaped (..., inputs), to a QNN's outputs, shaped (..., outputs).

    Its backward pass is one reverse sweep of the engine, where qiskit-machine-learning's
    ``TorchConnector`` builds the whole Jacobian. Real inputs have gradients whenever they
    require them, whatever the QNN's ``input_gradients``. A QNN of bits alone is a first layer.

    Args:
        qnn: Any QNN, on the engine or on an estimator.
        initial_weights: By default ``qnn.initial_weights(seed)``.
        seed: Fixes those. By default it comes from PyTorch's generator, as for other layers.
        dtype: Of the weights and outputs; by default PyTorch's. The QNN computes in float64.

    Attributes:
        weight: The QNN's weights, as a parameter.

    Example:
        >>> from qiskit_boolean_vqml import LinearQNN, QRACEmbedding
        >>> layer = TorchQNN(LinearQNN(QRACEmbedding(3)))
        >>> layer(torch.tensor([[0, 1, 1], [1, 0, 0]])).sum().backward()
        >>> layer.weight.grad.shape
        torch.Size([2])
    """

    def __init__(
        self,
        qnn: QNN,
        initial_weights: ArrayLike | None = None,
        *,
        seed: Seed = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        check_qnn(qnn)
        super().__init__()
        if initial_weights is None:
            initial_weights = qnn.initial_weights(
                int(torch.randint(2**31, ())) if seed is None else seed
            )
        weights = as_weights(_to_numpy(initial_weights), qnn.num_weights, "initial_weights")
        self.qnn = qnn
        self.weight = torch.nn.Parameter(
            torch.tensor(weights, dtype=dtype or torch.get_default_dtype())
        )
        self._last: tuple[Inputs, BoundRows, QNN] | None = None

    def forward(self, X: torch.Tensor) -> torch.Tensor:
        """Return the outputs for inputs of any dtype.

        Args:
            X: Shaped (..., inputs): 0/1, or any number in the QNN's ``real_columns``.

        Returns:
            Shaped (..., outputs).

        Raises:
            ValueError: If ``X`` does not suit the QNN, or requires a gradient and is all bits.
        """
        needs_gradient = torch.is_tensor(X) and X.requires_grad and torch.is_grad_enabled()
        if needs_gradient and not self.qnn.has_reals:
            raise ValueError(
                "X requires a gradient, but bits have none, so the layers before this one would "
                "never train. Make this the first layer, pass X.detach(), or give the QNN real "
                "inputs with LinearQNN.from_circuit."
            )
        values = _to_numpy(X)
        batch = values.shape[:-1]
        flat = values.reshape(-1, values.shape[-1]) if values.ndim > 2 else values
        rows = self.qnn.as_rows(flat)
        if needs_gradient:
            outputs = _WithInputGradients.apply(X, self.weight, self.qnn.bind_inputs(rows.copy()))
        elif torch.is_grad_enabled() and self.weight.requires_grad:
            outputs = _Expectations.apply(self.weight, self._bound(rows))
        else:
            outputs = self.weight.new_tensor(self._bound(rows).values(_checked(self.weight)))
        return outputs.reshape(*batch, self.qnn.num_outputs)

    def extra_repr(self) -> str:
        """Name the QNN when a model is printed."""
        return repr(self.qnn)

    def _bound(self, rows: Inputs) -> BoundRows:
        """Prepare rows, unless they are last call's, as they are in full-batch training."""
        last = self._last
        if last is None or last[2] is not self.qnn or not np.array_equal(rows, last[0]):
            rows = rows.copy()
            last = self._last = rows, self.qnn.bind(rows), self.qnn
        return last[1]

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_last": None}


class _Expectations(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, weight: torch.Tensor, bound: BoundRows) -> torch.Tensor:
        values, context.pullback = bound.linearize(_checked(weight))
        return weight.new_tensor(values)

    @staticmethod
    @once_differentiable
    def backward(context: Any, cotangent: torch.Tensor) -> tuple[torch.Tensor, None]:
        array = np.array(_to_numpy(cotangent), dtype=np.float64, order="C")
        return cotangent.new_tensor(context.pullback(array)), None


class _WithInputGradients(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, X: torch.Tensor, weight: torch.Tensor, bound: InputGradients
    ) -> torch.Tensor:
        context.bound, context.weights = bound, _checked(weight)
        context.shape, context.device = X.shape, X.device
        return weight.new_tensor(bound.values(context.weights))

    @staticmethod
    @once_differentiable
    def backward(context: Any, cotangent: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, None]:
        by_inputs, by_weights = context.bound.pullback(context.weights, _to_numpy(cotangent))
        by_inputs = cotangent.new_tensor(by_inputs.reshape(context.shape), device=context.device)
        return by_inputs, cotangent.new_tensor(by_weights), None


def _to_numpy(values: Any) -> np.ndarray:
    if not torch.is_tensor(values):
        return np.asarray(values)
    return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)


def _checked(weight: torch.Tensor) -> np.ndarray:
    """Copy, as an optimizer may change the parameter in place before the backward pass."""
    return as_weights(_to_numpy(weight), len(weight)).copy()
