"""A fingerprint is a hash of an array's bytes that a GPU can compute too.

The hash lays their 32-bit words out in a matrix, and adds up each word times a factor for its
column and one for its row, modulo 2^64. The factors are pseudorandom, so a change that was not
crafted to collide goes unseen about once in 2^31 times at worst.
"""

import hashlib

import numpy as np

from banyan import _native

COLUMNS = np.frombuffer(hashlib.shake_128(b"columns").digest(4 * 4096), np.int32) | 1
ROWS = np.frombuffer(hashlib.shake_128(b"rows").digest(8 * 1024), np.int64) | 1
_NATIVE_FACTORS = (_native.Array(COLUMNS), _native.Array(ROWS))


def on_host(contiguous: _native.Array) -> int:
    return _native.fingerprint(contiguous, *_NATIVE_FACTORS)
