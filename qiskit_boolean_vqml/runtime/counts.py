"""What a job measured: how often each copy gave each outcome, and the readout's calibration."""

from typing import NamedTuple

import numpy as np

from .._utils.arrays import Bits, Floats, Indices

_MAX_TALLIED_BYTES = 3
_MIN_SIGNAL_TO_NOISE = 2.0


class Readout(NamedTuple):
    r"""One job's calibration. A qubit reads :math:`\lambda z + o` on average when it holds z = ±1.

    Attributes:
        qubits: The physical qubits, in increasing order.
        means: Their mean readings after preparing 0, and perhaps 1, shaped (states, qubits).
        shots: The independent shots behind each mean.
        job: What tells it from the other jobs' calibrations.
    """

    qubits: Indices
    means: Floats
    shots: float
    job: str

    def correction(self, measured: Indices, letters: Bits, is_exact: bool) -> tuple[Floats, Floats]:
        r"""Return each qubit's offset and each Pauli's scale, for shots pooled over slots k.

        .. math:: \langle P \rangle = \overline{\prod_{q \in P} (z_q - o_q)} \Big/
            \operatorname{mean}_k \prod_{q \in P} \lambda_{kq}

        Args:
            measured: The physical qubits, shaped (slots, measured qubits).
            letters: The Paulis on the measured qubits.
            is_exact: Whether the means are free of noise, whose bias is otherwise taken out.

        Raises:
            ValueError: If a qubit's readings say nothing about its state.
        """
        columns = np.searchsorted(self.qubits, measured)
        contrasts, offsets = (self._mixing @ self.means)[:, columns]
        noise = (self._mixing[0] ** 2 @ self._variances)[columns].sum(axis=0) / len(measured) ** 2
        pooled = contrasts.mean(axis=0)
        if (
            is_blind := pooled**2 <= _MIN_SIGNAL_TO_NOISE**2 * noise * (not is_exact) + 1e-12
        ).any():
            raise ValueError(
                f"The qubits {np.unique(measured[:, is_blind]).tolist()} read 0 and 1 almost at "
                "random, so their readout cannot be corrected. Use more shots, another backend, "
                "or resilience_level 0."
            )
        support = letters > 0
        products = np.sum([np.where(support, slot, 1).prod(axis=1) for slot in contrasts], axis=0)
        # The inverse of a noisy number is too large on average, by its relative variance.
        bias = 1.0 if is_exact else np.where(support, 1 + noise / pooled**2, 1).prod(axis=1)
        return offsets.mean(axis=0), len(measured) / (products * bias)

    def loadings(self, measured: Indices) -> Floats:
        """Return how independent unit errors move the pooled log-contrasts and offsets.

        The shape is (2 x measured qubits, states x the calibration's qubits).
        """
        pooling = (measured[:, :, None] == self.qubits).mean(axis=0)
        loadings = np.einsum("ks,wq,sq->kwsq", self._mixing, pooling, np.sqrt(self._variances))
        loadings[0] /= (pooling @ (self._mixing[0] @ self.means))[:, None, None]
        return loadings.reshape(2 * len(pooling), -1)

    @property
    def _mixing(self) -> Floats:
        """The map from the states' means to the contrast and the offset."""
        return np.array([[1.0], [0.0]] if len(self.means) == 1 else [[0.5, -0.5], [0.5, 0.5]])

    @property
    def _variances(self) -> Floats:
        return np.maximum(1 - self.means**2, 0) / max(self.shots - 1, 1)


class Counts(NamedTuple):
    """The outcomes of some copies, pooled over their slots.

    Attributes:
        outcomes: Each copy's outcomes in turn, as little-endian bytes.
        weights: How often each occurred, or is expected to.
        starts: Each copy's first outcome, and the end of the last copy's.
        measured: The physical qubits, shaped (slots, measured qubits).
        readout: The calibration that corrects them, if any.
        design_effect: How much the shots' sharing of twirls inflates variances.
        is_exact: Whether they are a prediction, free of sampling noise.
    """

    outcomes: Bits
    weights: np.ndarray
    starts: Indices
    measured: Indices
    readout: Readout | None
    design_effect: float = 1.0
    is_exact: bool = False


def fewest_columns(loadings: Floats) -> Floats:
    """Return loadings with the same covariances, and no more columns than rows."""
    return np.transpose(np.linalg.qr(loadings.T, mode="r"))


def tally(bits: Bits, shots: Indices) -> tuple[Bits, Indices, Indices]:
    """Return the outcomes, weights and starts of copies that have ``shots`` on each slot."""
    num_slots, _, size = bits.shape
    if size > _MAX_TALLIED_BYTES:  # outcomes would hardly repeat
        outcomes = bits.transpose(1, 0, 2).reshape(-1, size)
        return outcomes, np.ones(len(outcomes), np.int64), np.append(0, num_slots * shots.cumsum())
    keys = np.repeat(np.arange(len(shots)) << 8 * size, shots)
    for byte in range(size):
        keys = keys | bits[:, :, byte].astype(np.int64) << 8 * byte
    keys, weights = np.unique(keys, return_counts=True)
    starts = np.searchsorted(keys, np.arange(len(shots) + 1) << 8 * size)
    return keys.astype("<i8").view(np.uint8).reshape(-1, 8)[:, :size].copy(), weights, starts


def design_effect(bits: Bits, shots: int, twirls: int) -> float:
    """Return Kish's design effect: the variance between twirls over that of independent shots."""
    if twirls in (1, shots):
        return 1.0
    between = within = 0.0
    for slot in bits:
        values = np.unpackbits(slot, axis=1).reshape(-1, twirls, shots // twirls, 8 * slot.shape[1])
        means = values.mean(axis=2)
        between += means.var(axis=1, ddof=1).sum() * (shots // twirls)
        within += (means.mean(axis=1) * (1 - means.mean(axis=1))).sum() * shots / (shots - 1)
    return max(1.0, between / within) if within else 1.0
