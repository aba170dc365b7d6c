"""Find the Fourier terms that correlate with a target, even with no low-order signal to follow."""

from itertools import chain
from math import comb

import numpy as np

from ..._utils.arrays import Bits, Floats, Indices, Seed
from ..._utils.compiled.jit import kernel
from ..._utils.compiled.lanes import popcount
from .packed import END, XOR, Rules, Words, feature_sums, pack_columns, rule_columns

SCAN_BUDGET = 5_000_000
_SCAN_ROWS = 1024
_SHORTLIST = 128


def strong_terms(
    bits: Bits,
    target: Floats,
    *,
    count: int = 32,
    max_degree: int = 8,
    seed: Seed = None,
    budget: int = SCAN_BUDGET,
) -> dict[tuple[int, ...], float]:
    """Return the parities that correlate best with ``target``, strongest first.

    The low degrees that fit in ``budget`` are scanned on the rows with the most extreme targets.
    Higher degrees are reached by extending the strongest terms, one bit at a time.

    Args:
        bits: Rows of 0/1.
        target: One real number per row.
        count: The most terms to return.
        max_degree: The most bits in a term.
        seed: Breaks ties among equal targets.
        budget: The most terms to scan beyond the single bits.

    Returns:
        Each term's empirical coefficient, the mean of the centred target times the parity.

    Example:
        >>> bits = np.random.default_rng(0).integers(0, 2, (500, 20), dtype=np.uint8)
        >>> list(strong_terms(bits, 1.0 * (bits[:, 3] ^ bits[:, 8] ^ bits[:, 17]), count=1))
        [(3, 8, 17)]
    """
    num_rows, num_bits = bits.shape
    max_degree = min(max_degree, num_bits)
    centred = target - target.mean()
    columns = pack_columns(bits)

    def strongest(terms: set[tuple[int, ...]]) -> dict[tuple[int, ...], float]:
        listed = sorted(terms, key=lambda term: (len(term), term))
        even = rule_columns(parity_rules(listed, max_degree), columns)
        coefficients = 2 * feature_sums(even, centred) / num_rows
        order = np.argsort(-np.abs(coefficients), kind="stable")[:count]
        return {listed[index]: float(coefficients[index]) for index in order}

    degree, scanned = 1, 0
    while degree < max_degree and (scanned := scanned + comb(num_bits, degree + 1)) <= budget:
        degree += 1
    shuffled = np.random.default_rng(seed).permutation(num_rows)
    ranked = shuffled[np.argsort(centred[shuffled], kind="stable")]
    half = min(num_rows, _SCAN_ROWS) // 2
    sample = pack_columns(bits[np.concatenate([ranked[:half], ranked[num_rows - half :]])])
    is_high = pack_columns((np.arange(2 * half) >= half).astype(np.uint8)[:, None])[0]
    shortlist = _scan(sample[:-1], is_high, half, degree, max(count, _SHORTLIST))
    terms = {tuple(bit for bit in term if bit != END) for term in shortlist.tolist()}
    found = strongest(terms - {()} | {(bit,) for bit in range(num_bits)})
    num_parents = min(8, 2 + 6 * budget // SCAN_BUDGET)
    for length in range(degree, max_degree):
        parents = [term for term in found if len(term) == length][:num_parents]
        children = {tuple(sorted({*term, bit})) for term in parents for bit in range(num_bits)}
        found = strongest(children | set(found))
    return found


def parity_rules(terms: list[tuple[int, ...]], length: int) -> Rules:
    """Return the rules that hold where each term's parity is even."""
    rules = np.full((len(terms), length), END)
    sizes = np.fromiter(map(len, terms), np.int64, len(terms))
    steps = 3 * np.fromiter(chain.from_iterable(terms), np.int64) + XOR
    rules[np.arange(length) < sizes[:, None]] = steps
    return rules


@kernel
def _scan(columns: Words, is_high: Words, half: int, degree: int, count: int) -> Indices:
    """Walk the terms depth first, keeping those that agree or disagree most with ``is_high``."""
    num_bits, num_words = columns.shape
    best = np.full((count, degree), END)
    strengths = np.zeros(count, dtype=np.int64)
    weakest = 0
    term = np.full(degree, END)
    partial = np.empty((degree + 1, num_words), dtype=np.uint64)
    for word in range(num_words):
        partial[0, word] = is_high[word]
    depth = 0
    while depth >= 0:
        term[depth] += 1
        bit = term[depth]
        if bit == num_bits:
            depth -= 1
            continue
        differing = 0
        for word in range(num_words):
            differing += popcount(partial[depth, word] ^ columns[bit, word])
        strength = abs(differing - half)
        if strength > strengths[weakest]:
            strengths[weakest] = strength
            for position in range(degree):
                best[weakest, position] = term[position] if position <= depth else END
            for index in range(count):
                if strengths[index] < strengths[weakest]:
                    weakest = index
        if depth + 1 < degree:
            for word in range(num_words):
                partial[depth + 1, word] = partial[depth, word] ^ columns[bit, word]
            depth += 1
            term[depth] = bit
    return best
