"""Boolean features as packed columns, 64 rows to a word, and sums over them by popcount.

A feature is a *rule*: a row of steps, padded with ``END``. It starts as the constant 1, and the
step ``3 * bit + operation`` combines it with one input bit. Conjunctions, parities and their
mixtures are all rules, and a rule of d steps is a Fourier polynomial on d bits.

The sums are taken in integers, so they do not depend on threads or on a BLAS library.
"""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..._utils.arrays import Bits, Floats, Indices
from ..._utils.bits import pack_rows
from ..._utils.compiled.jit import kernel
from ..._utils.compiled.lanes import popcount

Words: TypeAlias = NDArray[np.uint64]
Rules: TypeAlias = NDArray[np.int64]

AND, AND_NOT, XOR = range(3)
END = -1


def pack_columns(bits: Bits) -> Words:
    """Return one row of words per column of ``bits``, and a last one that marks the rows."""
    columns = np.ones((bits.shape[1] + 1, len(bits)), dtype=np.uint8)
    columns[:-1] = bits.T
    return pack_rows(columns)


def row_counts(features: Words) -> Indices:
    """Return the number of rows on which each packed feature holds."""
    return np.bitwise_count(features).sum(axis=1, dtype=np.int64)


@kernel
def rule_columns(rules: Rules, columns: Words) -> Words:
    """Return the packed values of each rule on the rows of ``pack_columns``."""
    values = np.empty((len(rules), columns.shape[1]), dtype=np.uint64)
    for index in range(len(rules)):
        value = values[index]
        for word in range(len(value)):
            value[word] = columns[-1, word]
        for step in rules[index]:
            if step == END:
                break
            column, operation = columns[step // 3], step % 3
            for word in range(len(value)):
                if operation == AND:
                    value[word] &= column[word]
                elif operation == AND_NOT:
                    value[word] &= ~column[word]
                else:
                    value[word] ^= column[word]
    return values


@kernel
def fingerprints(features: Words, rows: Words) -> Words:
    """Hash each feature so that equal and complementary ones collide."""
    hashes = np.empty(len(features), dtype=np.uint64)
    for index in range(len(features)):
        flip = np.uint64(0) - (features[index, 0] & np.uint64(1))
        state = np.uint64(0)
        for word in range(len(rows)):
            state ^= features[index, word] ^ (rows[word] & flip)
            state *= np.uint64(0x9E3779B97F4A7C15)
            state ^= state >> np.uint64(29)
        hashes[index] = state
    return hashes


@kernel
def bit_planes(levels: Indices, num_planes: int) -> Words:
    """Pack binary digit k of each row's level into row k of the result."""
    planes = np.empty((num_planes, (len(levels) + 63) // 64), dtype=np.uint64)
    for word in range(planes.shape[1]):
        block = levels[64 * word : 64 * word + 64]
        for plane in range(num_planes):
            packed = 0
            for offset in range(len(block)):
                packed |= ((block[offset] >> plane) & 1) << offset
            planes[plane, word] = packed
    return planes


@kernel
def overlaps(left: Words, right: Words, planes: Words, symmetric: bool) -> Floats:
    """Sum the levels in ``planes`` over the rows where ``left[i]`` and ``right[j]`` both hold."""
    num_words = left.shape[1]
    sums = np.empty((len(left), len(right)))
    # A block of right-hand features stays in the cache, with the features in the vector lanes.
    width = min(len(right), max(32, min(512, 2**15 // num_words // 32 * 32)))
    block = np.zeros((num_words + 3, (width + 31) // 32 * 32), dtype=np.uint64)
    masked = np.zeros(num_words + 3, dtype=np.uint64)
    totals = np.empty(block.shape[1], dtype=np.int64)
    for start in range(0, len(right), max(width, 1)):
        count = min(width, len(right) - start)
        for j in range(count):
            for word in range(num_words):
                block[word, j] = right[start + j, word]
        for i in range(start if symmetric else 0, len(left)):
            needed = min(count, i + 1 - start) if symmetric else count
            lanes = (needed + 31) // 32 * 32
            for j in range(lanes):
                totals[j] = 0
            for plane in range(len(planes)):
                for word in range(num_words):
                    masked[word] = left[i, word] & planes[plane, word]
                for word in range(0, num_words, 4):
                    a, b, c, d = masked[word], masked[word + 1], masked[word + 2], masked[word + 3]
                    if a | b | c | d:
                        for j in range(lanes):
                            totals[j] += (
                                popcount(a & block[word, j])
                                + popcount(b & block[word + 1, j])
                                + popcount(c & block[word + 2, j])
                                + popcount(d & block[word + 3, j])
                            ) << plane
            for j in range(needed):
                sums[i, start + j] = totals[j]
            if symmetric:
                for j in range(needed):
                    sums[start + j, i] = totals[j]
    return sums


@kernel
def feature_sums(features: Words, values: Floats) -> Floats:
    """Sum ``values`` over the rows where each feature holds."""
    sums = np.empty(len(features))
    padded = np.zeros(64 * features.shape[1])
    for row in range(len(values)):
        padded[row] = values[row]
    for index in range(len(features)):
        total = 0.0
        for word in range(features.shape[1]):
            packed = features[index, word]
            if packed:
                for offset in range(64):
                    value = padded[np.uint64(64 * word + offset)]
                    total += value if (packed >> np.uint64(offset)) & np.uint64(1) else 0.0
        sums[index] = total
    return sums


@kernel
def combine(features: Words, coefficients: Floats, num_rows: int) -> Floats:
    """Return the weighted sum of the features on each row."""
    values = np.zeros(64 * features.shape[1])
    for index in range(len(features)):
        coefficient = coefficients[index]
        if coefficient:
            for word in range(features.shape[1]):
                packed = features[index, word]
                for offset in range(64):
                    is_set = (packed >> np.uint64(offset)) & np.uint64(1)
                    values[np.uint64(64 * word + offset)] += coefficient if is_set else 0.0
    return values[:num_rows]
