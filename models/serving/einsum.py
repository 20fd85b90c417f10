"""Expresses an einsum in transposes, reshapes and one matrix product.

TFLite cannot convert an einsum with an unknown batch size, and ONNX Runtime runs one slowly.
"""

import math

import tensorflow as tf


def lower_einsum(equation: str, left: tf.Tensor, right: tf.Tensor) -> tf.Tensor | None:
    """Return `tf.einsum(equation, left, right)` as a batched matrix product.

    Returns:
        None if `equation` has an ellipsis, a diagonal or a sum over one operand alone, or if more
        than one axis has an unknown size.
    """
    left_axes, right_axes, output_axes = map(list, equation.replace("->", ",").split(","))
    if "." in equation or left.shape.rank is None or right.shape.rank is None:
        return None
    if left.shape.is_fully_defined() and not right.shape.is_fully_defined():
        # TFLite's converter writes invalid shapes for a product with a constant on the left.
        left, left_axes, right, right_axes = right, right_axes, left, left_axes
    sizes = dict(zip(left_axes + right_axes, [*left.shape, *right.shape], strict=True))
    batch = [axis for axis in output_axes if axis in left_axes and axis in right_axes]
    rows = [axis for axis in output_axes if axis not in right_axes]
    columns = [axis for axis in output_axes if axis not in left_axes]
    summed = [axis for axis in sizes if axis not in output_axes]
    if (
        sorted(left_axes) != sorted(batch + rows + summed)
        or sorted(right_axes) != sorted(batch + summed + columns)
        or list(sizes.values()).count(None) > 1
    ):
        return None

    def merge_axes(tensor: tf.Tensor, *groups: list[str]) -> tf.Tensor:
        """Reshape `tensor` to the batch axes, followed by one axis per group."""
        groups = (*([axis] for axis in batch), *groups)
        shape = [max(-1, math.prod(sizes[axis] or -1 for axis in group)) for group in groups]
        is_unchanged = [size or -1 for size in tensor.shape] == shape
        return tensor if is_unchanged else tf.reshape(tensor, shape)

    product = tf.matmul(
        merge_axes(_transpose(left, left_axes, batch + rows + summed), rows, summed),
        merge_axes(_transpose(right, right_axes, batch + summed + columns), summed, columns),
    )
    product = merge_axes(product, *([axis] for axis in rows + columns))
    return _transpose(product, batch + rows + columns, output_axes)


def _transpose(tensor: tf.Tensor, axes: list[str], target_axes: list[str]) -> tf.Tensor:
    if axes == target_axes:
        return tensor
    return tf.transpose(tensor, [axes.index(axis) for axis in target_axes])
