from itertools import combinations, product

import numpy as np
import pytest
from qiskit.circuit.library import SwapGate
from qiskit.quantum_info import Operator, Statevector
from scipy.linalg import expm

from qiskit_boolean_vqml.library import SwapNetwork, even_spread_angles, swap_pairs


@pytest.mark.parametrize("beta", [0, 0.3, np.pi, -2.2])
def test_a_gate_is_the_exponential_of_swap(beta):
    gate = Operator(SwapNetwork(2, 1).assign_parameters([beta]))
    assert gate.equiv(expm(-0.5j * beta * SwapGate().to_matrix()))


@pytest.mark.parametrize(("n", "k"), [(4, 1), (4, 2), (5, 2), (5, 3), (6, 3), (3, 3)])
def test_every_subset_can_be_selected(n, k):
    pairs, settings = swap_pairs(n, k), {}
    for swaps in product([0, 1], repeat=k * (n - k)):
        line = list(range(n))
        for (i, j), swap in zip(pairs, swaps, strict=True):
            if swap:
                line[i], line[j] = line[j], line[i]
        settings[tuple(line[:k])] = np.pi * np.array(swaps)
    for subset in combinations(range(n), k):
        marked = Statevector.from_int(sum(1 << qubit for qubit in subset), 2**n)
        moved = marked.evolve(SwapNetwork(n, k).assign_parameters(settings[subset]))
        assert moved.probabilities()[2**k - 1] == pytest.approx(1)


def test_starting_angles_select_one_qubit_evenly():
    network = SwapNetwork(6, 1).assign_parameters(even_spread_angles(6, 1))
    for qubit in range(6):
        moved = Statevector.from_int(1 << qubit, 64).evolve(network)
        assert moved.probabilities([0])[1] == pytest.approx(1 / 6)


def test_every_pass_starts_at_the_same_angles():
    np.testing.assert_allclose(np.sin(even_spread_angles(5, 3) / 2) ** 2, [1 / 2, 2 / 3] * 3)


@pytest.mark.parametrize("k", [0, 5])
def test_k_outside_the_line_is_refused(k):
    with pytest.raises(ValueError, match="k must be"):
        SwapNetwork(4, k)
