"""Select a junta's bits by training a SWAP network and rounding it."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

import joblib
import numpy as np
from scipy.optimize import linear_sum_assignment

from ..._utils.arrays import Floats
from ..._utils.paulis import pauli_list, z_strings
from ...fourier.terms import Term
from ...library import Embedding
from ...networks.junta import JuntaQNN
from ...networks.observables import TrainableObservable
from ..training.monitor import LossBar
from ..training.train import train
from .evidence import chance_of_idle_bits, verdict
from .screening import without_each
from .tables import Tables

_RIVALS = 2
_SCREENED_START_ANGLE = 0.5
_SCREENED_STEPS, _STEPS = 30, 60
_L2 = 0.003  # stops the observable from growing to make up for half-open swaps
_TOL = 1e-4


def every_z_string(num_qubits: int, num_outputs: int) -> TrainableObservable:
    """Return the whole diagonal, in truth-table order."""
    return TrainableObservable(pauli_list(z_strings(num_qubits)), num_outputs)


def one_per_qubit(embedding: Embedding, bits: Term) -> list[int]:
    """Return the columns that fill each qubit with one of ``bits``."""
    return [bit for bit in bits for _ in range(embedding.bits_per_qubit)]


def refine(tables: Tables, bits: Term, embedding: Embedding, seed: int) -> Term:
    """Train a network over screened bits and their closest rivals, starting near those bits."""
    closeness = np.min([tables.errors_with_one_more(kept) for kept in without_each(bits)], axis=0)
    rivals = [bit for bit in np.argsort(closeness, kind="stable").tolist() if bit not in bits]
    # The bit that is least missed stands next to the rivals, where one swap replaces it.
    losses = dict(zip(bits, map(tables.error, without_each(bits)), strict=True))
    line = (*sorted(bits, key=lambda bit: -losses[bit]), *rivals[:_RIVALS])
    columns, targets = one_per_qubit(embedding, line), _targets(tables)
    qnn = JuntaQNN(
        len(columns),
        len(bits),
        embedding=embedding,
        ansatz=embedding.readout(len(bits)),
        observables=every_z_string(len(bits), targets.shape[1]),
    ).with_bits(columns, tables.num_bits)
    start = qnn.initial_weights(seed)
    start[: qnn.num_swaps] = _SCREENED_START_ANGLE
    found = _select(qnn, tables, start, _SCREENED_STEPS)
    return min(bits, found, key=tables.error)


@dataclass
class NetworkSearch:
    """Networks over all the bits. Classical tests decide when to stop, but propose no bit.

    Attributes:
        best: The best set found for each k.
        runs: How many networks have been used.
    """

    embedding: Embedding
    seed: int
    restarts: int
    n_jobs: int | None
    progress: LossBar
    best: dict[int, Term] = field(default_factory=dict)
    runs: int = 0

    def each_size(self, tables: Tables, max_k: int) -> list[Term]:
        """Return the best sets of one, two, ... bits, until one leaves nothing to explain."""
        for k in range(1, max_k + 1):
            if self.one_size(tables, k):
                break
        return list(self.best.values())

    def one_size(self, tables: Tables, k: int) -> bool:
        """Restart until a selection settles, and return whether the data is a junta on it."""
        found: list[Term] = []
        for bits in self._selections(tables, k):
            found.append(bits)
            self.best[k] = min(found, key=tables.error)
            self.runs += 1
            self.progress.advance(tables.error(self.best[k]))
            if bits != self.best[k]:
                continue
            if found.count(bits) == 1 and verdict(tables, bits, self.seed).is_junta:
                return True
            if found.count(bits) > 1 and chance_of_idle_bits(tables, bits) < 0.01:
                break
        return False

    def _selections(self, tables: Tables, k: int) -> Iterator[Term]:
        """Yield each restart's bits in order, running as many at once as there are workers."""
        per_qubit = self.embedding.bits_per_qubit
        width = max(self.embedding.num_qubits(tables.num_bits), k + 1)
        observables = every_z_string(k, _targets(tables).shape[1])
        qnn = JuntaQNN(width * per_qubit, k, embedding=self.embedding, observables=observables)
        wave = joblib.effective_n_jobs(self.n_jobs)
        for first in range(0, self.restarts, wave):
            yield from joblib.Parallel(self.n_jobs)(
                joblib.delayed(_restart)(qnn, tables, self.seed, restart)
                for restart in range(first, min(first + wave, self.restarts))
            )


def _restart(qnn: JuntaQNN, tables: Tables, seed: int, restart: int) -> Term:
    rng = np.random.default_rng([seed, 1 + restart])
    # Bits of one QRAC qubit cannot interact, so each restart deals the columns anew.
    decks = [rng.permutation(tables.num_bits) for _ in range(-(-len(qnn.bits) // tables.num_bits))]
    dealt = qnn.with_bits(np.concatenate(decks)[: len(qnn.bits)].tolist(), tables.num_bits)
    return _select(dealt, tables, dealt.initial_weights(rng), _STEPS)


def _targets(tables: Tables) -> Floats:
    return tables.main_directions(tables.centred)


def _select(qnn: JuntaQNN, tables: Tables, start: Floats, steps: int) -> Term:
    """Train, round the network, and take the best bit from each selected qubit."""
    weights = train(
        qnn,
        tables.rows,
        _targets(tables),
        sample_weight=tables.sample_weight,
        initial_weights=start,
        l2=_L2,
        max_iter=steps,
        tol=_TOL,
        diagnose=False,
        progress=False,
    ).weights
    # Rounding gate by gate can miss a qubit that arrives by several routes.
    _, likeliest = linear_sum_assignment(qnn.selection_probabilities(weights), maximize=True)
    held = np.reshape(qnn.bits, (qnn.num_qubits, -1)).tolist()
    choices = {
        _filled(choice, qnn.k)
        for qubits in (qnn.selected_qubits(weights), likeliest)
        for choice in itertools.product(*(held[qubit] for qubit in qubits))
    }
    return min(sorted(choices), key=tables.error)


def _filled(bits: Term, k: int) -> Term:
    """Return k distinct bits, even if a column that sits on two qubits was chosen twice."""
    return tuple(sorted(list(dict.fromkeys((*bits, *range(k))))[:k]))
