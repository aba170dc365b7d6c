"""More bits than the qubits hold at once, uploaded in turns."""

import math

import numpy as np
from qiskit.circuit import Parameter, ParameterVector, QuantumCircuit

from .._utils.arrays import Floats, Seed
from .._utils.checks import as_choice, as_count
from .ansatz import default_ansatz
from .embeddings import EmbeddingLike, as_embedding


class RepeatedEmbedding(QuantumCircuit):
    r"""Blocks ``V_1, V_2, ...``, each followed by an upload of as many bits as the qubits hold.

    ``V_1`` rotates each qubit, and the later blocks are :func:`default_ansatz` circuits. With
    generic blocks every Fourier term appears, but the features of m qubits have rank at most
    ``4^m``, so not every function is a model: ask ``expressivity``.

    .. math:: |x\rangle = U(x^{(r)}) V_r \cdots U(x^{(1)}) V_1 |0\rangle

    Args:
        num_bits: The number of bits.
        num_qubits: The width, at most what the plain embedding needs.
        embedding: The :class:`Embedding` of each upload.
        blocks: ``"generic"`` fixes the blocks at angles drawn from ``seed``. ``"hadamard"`` is the
            form of Herman et al., whose first upload is the plain embedding (for phase, ``V_1`` is
            H on every qubit, and the terms that avoid the first upload vanish). ``"trainable"``
            leaves every angle of the blocks free, which makes a data re-uploading model.
        reps: The number of CX lines in each later block. The default is 2, and for
            ``"hadamard"`` at least ``num_qubits - 1``, as fewer would lose more terms.
        seed: Fixes the angles. The same seed gives the same circuit.
        parameter_prefix: The name of the bit parameters.
        weight_prefix: The name of the weights of trainable blocks.

    Raises:
        ValueError: If some qubit would hold no bit.

    Example:
        >>> embedding = RepeatedEmbedding(4, 2, blocks="trainable", reps=1)
        >>> len(embedding.input_params), len(embedding.weight_params)
        (4, 12)
    """

    def __init__(
        self,
        num_bits: int,
        num_qubits: int,
        *,
        embedding: EmbeddingLike = "phase",
        blocks: str = "generic",
        reps: int | None = None,
        seed: Seed = 0,
        parameter_prefix: str = "x",
        weight_prefix: str = "\N{GREEK SMALL LETTER ALPHA}",
    ) -> None:
        num_bits, num_qubits = as_count(num_bits, "num_bits"), as_count(num_qubits, "num_qubits")
        embedding = as_embedding(embedding)
        as_choice(blocks, "blocks", ("generic", "hadamard", "trainable"))
        if num_qubits > (most := embedding.num_qubits(num_bits)):
            raise ValueError(
                f"num_qubits must be at most {most} for {num_bits} bits in the {embedding.name} "
                f"embedding, got {num_qubits}: the other qubits would hold no bit."
            )
        if reps is None:
            reps = max(2, num_qubits - 1) if blocks == "hadamard" else 2
        super().__init__(num_qubits, name="RepeatedEmbedding")
        self._bits = ParameterVector(parameter_prefix, num_bits).params

        capacity = embedding.bits_per_qubit * num_qubits
        uploads = [self._bits[start : start + capacity] for start in range(0, num_bits, capacity)]
        templates = [default_ansatz(num_qubits, 0)]
        templates += [default_ansatz(num_qubits, reps)] * (len(uploads) - 1)
        count = sum(template.num_parameters for template in templates)
        angles = iter(
            ParameterVector(weight_prefix, count)
            if blocks == "trainable"
            else _generic_angles(count, seed)
        )
        for turn, (template, bits) in enumerate(zip(templates, uploads, strict=True)):
            block = template.assign_parameters([next(angles) for _ in template.parameters])
            if turn or blocks != "hadamard":
                self.compose(block, inplace=True)
            elif embedding.is_orthogonal:
                self.h(self.qubits)
            embedding.upload(self, bits)

    @property
    def input_params(self) -> list[Parameter]:
        """The bit parameters that are still unbound, in the order of the bits."""
        unbound = set(self.parameters)
        return [bit for bit in self._bits if bit in unbound]

    @property
    def weight_params(self) -> list[Parameter]:
        """The other parameters, in Qiskit's order."""
        bits = set(self._bits)
        return [parameter for parameter in self.parameters if parameter not in bits]


def _generic_angles(count: int, seed: Seed) -> Floats:
    """Draw angles far from the multiples of pi/2, near which some terms would be faint."""
    rng = np.random.default_rng(seed)
    return (rng.integers(4, size=count) + rng.uniform(1 / 3, 2 / 3, count)) * (math.pi / 2)
