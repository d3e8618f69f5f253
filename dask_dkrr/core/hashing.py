"""Randomness that depends on a seed and a row, never on where or when the row is read."""

import enum

import numpy as np

from .arrays import Indices, Matrix
from .compiler import compiled, inner


class Purpose(enum.IntEnum):
    """Choices made for different purposes are independent."""

    SAMPLE = 0
    SHUFFLE = 1
    HOLD_OUT = 2
    UNLABELED = 3
    COVER = 4


def salt(seed: int, purpose: Purpose) -> np.uint64:
    return np.random.SeedSequence([seed, purpose]).generate_state(1, np.uint64)[0]


@inner
def _mix(bits: np.uint64) -> np.uint64:
    """The SplitMix64 finaliser, a bijection."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@compiled
def _hash_words(words: Matrix, salt: np.uint64) -> Indices:
    keys = np.empty(len(words), np.uint64)
    for i in range(len(words)):
        key = salt
        for k in range(words.shape[1]):
            key = _mix(key + words[i, k] * np.uint64(0x9E3779B97F4A7C15))
        keys[i] = key
    return keys


def position_keys(positions: Indices, salt: np.uint64) -> Indices:
    """A distinct, uniformly random 64-bit key for each position."""
    return _hash_words(positions.view(np.uint64).reshape(-1, 1), salt)


def row_keys(X: Matrix, salt: np.uint64) -> Indices:
    """A uniformly random 64-bit key for each row, the same for equal rows."""
    return _hash_words((X + 0.0).view(np.uint64), salt)  # adding zero removes its sign
