"""Finds the results that a journal of format 1 holds: values of Paulis, in place of counts."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from qiskit.primitives import PrimitiveResult

from .._utils.arrays import Floats
from .._utils.paulis import correlated_pairs, pauli_masks
from .estimates import Reported, from_products
from .workload import Experiment

Masks = tuple[int, int]
Held = dict[str, list[tuple[int, str]]]
# These decided which Paulis a key covers.
_MAX_PRODUCTS, _MAX_PAULIS = 1024, 2048


class Claim(NamedTuple):
    """The keys that answer one copy, and the Paulis that their results list."""

    copy: int
    keys: list[str]
    paulis: list[Masks]


def by_digest(keys: Sequence[str]) -> Held:
    """List the keys of each digest with their places in the journal, the first to be used last."""
    held = defaultdict(list)
    for rank, key in sorted(
        enumerate(keys), key=lambda pair: (len(pair[1]), pair[1]), reverse=True
    ):
        held[key.partition("-")[0]].append((rank, key))
    return dict(held)


def claims(experiment: Experiment, context: bytes, held: Held) -> list[Claim]:
    """Take out of ``held`` the keys that answer an experiment's copies, the earliest first."""
    context, found = hashlib.sha256(experiment.digest + context).digest(), []
    for basis, listings in enumerate(_listings(experiment)):
        texts = [
            [
                ",".join(f"{x:x}:{z:x}" for x, z in paulis[start : start + _MAX_PAULIS]).encode()
                for start in range(0, len(paulis), _MAX_PAULIS)
            ]
            for paulis in listings
        ]
        for binding, row in enumerate(experiment.values + 0.0):
            answers = []
            for paulis, pieces in zip(listings, texts, strict=True):
                digests = [hashlib.sha256(context + row.tobytes() + text) for text in pieces]
                if all(keys := [held.get(digest.hexdigest()[:32], []) for digest in digests]):
                    answers.append((keys, paulis))
            if answers:
                keys, paulis = min(answers, key=lambda answer: answer[0][0][-1])
                copy = binding * len(experiment.bases) + basis
                found.append(Claim(copy, [listed.pop()[1] for listed in keys], paulis))
    return found


def reported(
    experiment: Experiment, found: list[Claim], results: Mapping[str, Floats], shots: int
) -> Iterator[Reported]:
    """Yield the copies whose results include products of their Paulis, and the others."""
    masks, basis_of = pauli_masks(experiment.on_all_qubits), experiment.basis_of
    first, second = correlated_pairs(experiment.letters, [1] * len(masks))
    means, errors, raw = np.zeros((3, 2, len(experiment.values), len(masks)))
    products, indices = np.zeros((len(experiment.values), len(first))), {}
    for copy, keys, paulis in found:
        binding, basis = divmod(copy, len(experiment.bases))
        if id(paulis) not in indices:
            index_of = {(0, 0): -1} | {pauli: index for index, pauli in enumerate(paulis)}
            terms, pairs = (
                np.flatnonzero(basis_of == basis),
                np.flatnonzero(basis_of[first] == basis),
            )
            listed = [index_of.get(_product(masks[first[i]], masks[second[i]]), -2) for i in pairs]
            indices[id(paulis)] = (
                terms,
                [index_of[masks[i]] for i in terms],
                pairs,
                np.array(listed),
            )
        terms, singles, pairs, joint = indices[id(paulis)]
        evs, stds, scales = np.hstack([results[key] for key in keys])
        if len(evs) != len(paulis):
            raise ValueError("The journal has a damaged result. Restore it, or start a new one.")
        kind = int(len(paulis) > len(terms) or joint.min() > -2)
        unmitigated = np.append(np.clip(evs / scales, -1, 1), 1)
        means[kind, binding, terms], raw[kind, binding, terms] = evs[singles], unmitigated[singles]
        # The second part is the error of the readout correction.
        errors[kind, binding, terms] = np.sqrt(stds**2 + evs**2 * (scales**2 - 1) / shots)[singles]
        independent = raw[1, binding, first[pairs]] * raw[1, binding, second[pairs]]
        products[binding, pairs] = np.where(joint == -2, independent, unmitigated[joint])
    yield Reported(means[0], errors[0], first, second, None)
    yield from_products(means[1], errors[1], first, second, raw[1], products)


def read_job(result: PrimitiveResult, entries: list[list], shots: int) -> dict[str, list]:
    """Cut the result of a job that was sent to Runtime's Estimator into those of its copies."""
    tables = []
    for pub in result:
        evs, plain = pub.data.evs, getattr(pub.data, "ensemble_standard_error", 0 * pub.data.evs)
        stds = np.maximum(np.nan_to_num(pub.data.stds, nan=1, posinf=1), plain)
        # Runtime reports s * raw and s * sqrt((1 - raw^2) / shots), which gives the scale s back.
        scales = np.sqrt(np.maximum(evs**2 + shots * plain**2, 1))
        tables.append(np.nan_to_num([evs, stds, scales]).reshape(3, -1))
    return {key: tables[pub][:, start:stop].tolist() for key, pub, start, stop in entries}


def _product(first: Masks, second: Masks) -> Masks:
    return first[0] ^ second[0], first[1] ^ second[1]


def _in_order(paulis: Iterable[Masks]) -> list[Masks]:
    return sorted(paulis, key=lambda pauli: (-(pauli[0] | pauli[1]).bit_count(), pauli))


def _listings(experiment: Experiment) -> Iterator[list[list[Masks]]]:
    """Yield each way in which a basis was asked for: alone, for a sum, or for standard errors."""
    masks = pauli_masks(experiment.on_all_qubits)
    cone_of = dict(zip(masks, experiment.light_cones(), strict=True))
    for basis in range(len(experiment.bases)):
        terms = _in_order(masks[index] for index in np.flatnonzero(experiment.basis_of == basis))
        pairs = [(a, b) for a in terms for b in terms if a != b and len(terms) <= _MAX_PRODUCTS]
        whole = list(dict.fromkeys([*terms, *(_product(a, b) for a, b in pairs)]))
        near = {*terms, *(_product(a, b) for a, b in pairs if cone_of[a] & cone_of[b])}
        yield [terms, whole, _in_order(whole if len(whole) <= _MAX_PAULIS else near)]
