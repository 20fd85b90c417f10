"""TensorFlow's stateless uniform random numbers, computed with integer tensor ops.

XLA replaces `tf.random.stateless_*` with a generator that gives other numbers, and those ops take
one key per call. These functions give the numbers of TensorFlow's own kernels on every device,
compiled or not, for a whole batch of keys at once. The generator is Philox4x32-10 (Salmon et al.,
2011). Its 32-bit words are held as int64, since TensorFlow computes int32 on the host.
"""

import numpy as np
import tensorflow as tf
from tensorflow import bitwise

_WORD_MASK = 2**32 - 1
_ROUND_COUNT = 10
_WORDS_PER_BLOCK = 4
_MULTIPLIERS = np.array([0xD2511F53, 0xCD9E8D57])
_KEY_INCREMENTS = np.array([0x9E3779B9, 0xBB67AE85])
# The fixed key under which TensorFlow encrypts a seed (`GenerateKey` in stateless_random_ops.cc).
_SEED_KEY = np.array([0x3EC8F720, 0x02461E29])
_MANTISSA_BITS = 23
_WORD_PAIRS = tf.TensorSpec([None, None, 2], tf.int64)


def fold_in(seeds: tf.Tensor, data: tf.Tensor | int) -> tf.Tensor:
    """Return `tf.random.fold_in` of each int32-valued seed in `seeds`, as int64 (N, 2)."""
    word = _generate_words(seeds, 1)[:, 0]
    signed = bitwise.bitwise_xor(word, 2**31) - 2**31
    return tf.stack([signed, tf.zeros_like(signed) + tf.cast(data, tf.int64)], 1)


def generate_uniform(seeds: tf.Tensor, count: int | tf.Tensor) -> tf.Tensor:
    """Return `tf.random.stateless_uniform([count], seed)` of each seed, as float32 (N, count)."""
    mantissas = bitwise.bitwise_and(_generate_words(seeds, count), 2**_MANTISSA_BITS - 1)
    return tf.cast(mantissas, tf.float32) * 2.0**-_MANTISSA_BITS


def _generate_words(seeds: tf.Tensor, count: int | tf.Tensor) -> tf.Tensor:
    """Return the first `count` 32-bit words of each seed's stream, as int64 (N, count)."""
    seeds = seeds[:, None]
    low, high = (bitwise.bitwise_and(half, _WORD_MASK) for half in (seeds, _get_high_word(seeds)))
    even, odd = _encrypt(low, high, _SEED_KEY[None, None])
    key = tf.stack([even[..., 0], odd[..., 0]], -1)
    block_count = tf.cast(-(-count // _WORDS_PER_BLOCK), tf.int64)
    block_indices = tf.range(block_count)[:, None] * [1, 0]
    even, odd = _encrypt(even * [0, 1] + block_indices, odd * [0, 1], key)
    return tf.reshape(tf.stack([even, odd], -1), [tf.shape(seeds)[0], -1])[:, :count]


@tf.function(input_signature=[_WORD_PAIRS] * 3, autograph=False)
def _encrypt(even: tf.Tensor, odd: tf.Tensor, key: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the Philox block of a counter, each given as words (0, 2) and words (1, 3)."""
    for round_index in range(_ROUND_COUNT):
        products = tf.reverse(even * _MULTIPLIERS, [-1])
        mixed = bitwise.bitwise_xor(_get_high_word(products), key + round_index * _KEY_INCREMENTS)
        even, odd = bitwise.bitwise_and(bitwise.bitwise_xor(mixed, odd), _WORD_MASK), products
    return even, bitwise.bitwise_and(odd, _WORD_MASK)


def _get_high_word(values: tf.Tensor) -> tf.Tensor:
    return bitwise.right_shift(values, 32)
