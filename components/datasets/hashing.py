"""The hash that identifies images and groups, and so determines their splits."""

import hashlib

HASH_RANGE = 2**63


def compute_stable_hash(*chunks: bytes | memoryview) -> int:
    """Return the first 63 bits of the SHA-256 of `chunks`, an integer in [0, HASH_RANGE)."""
    hasher = hashlib.sha256()
    for chunk in chunks:
        hasher.update(chunk)
    return int.from_bytes(hasher.digest()[:8]) >> 1
