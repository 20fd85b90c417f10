"""Uses of Keras's private API. setup.py admits only versions that have it."""


def reset_layer_names() -> None:
    """Reset the counters from which Keras generates layer names.

    TensorFlow keeps a kernel for each variable name that it has seen, which adds megabytes with
    every network. The public `clear_session` would also discard the graphs that cells share.
    """
    from keras.src.utils.naming import reset_uids

    reset_uids()
