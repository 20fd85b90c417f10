"""Writes labelled image files as TFRecords, with the features that docs/production.md uses."""

import tensorflow as tf


def serialize_example(image_path, label):
    """Return a serialized `tf.train.Example`. `label` is an integer, a string or None."""
    example = tf.train.Example()
    example.features.feature["photo"].bytes_list.value.append(image_path.read_bytes())
    if isinstance(label, int):
        example.features.feature["species"].int64_list.value.append(label)
    elif label:
        example.features.feature["species"].bytes_list.value.append(label.encode())
    return example.SerializeToString()


def write_tfrecord(path, records):
    """Write `records` to `path`, which may be on any file system that TensorFlow supports."""
    tf.io.gfile.makedirs(str(path).rpartition("/")[0])
    with tf.io.TFRecordWriter(str(path)) as writer:
        for record in records:
            writer.write(record)
