"""Build matrix-based ICC profiles, and compute their conversion to sRGB with NumPy."""

import struct

import numpy as np

# The red, green and blue primaries in XYZ, adapted to D50.
SRGB = ((0.43607, 0.22249, 0.01392), (0.38515, 0.71687, 0.09708), (0.14307, 0.06061, 0.7141))
DISPLAY_P3 = ((0.5151, 0.2412, -0.0011), (0.292, 0.6922, 0.0419), (0.1571, 0.0666, 0.7841))
PROPHOTO = ((0.7977, 0.288, 0.0), (0.1352, 0.7119, 0.0), (0.0313, 0.0001, 0.8249))


def pack_fixed_point(values):
    return b"".join(struct.pack(">i", round(value * 2**16)) for value in values)


def make_curve(samples):
    return struct.pack(f">4s4xI{len(samples)}H", b"curv", len(samples), *samples)


def make_function(function_type, *parameters):
    return struct.pack(">4s4xH2x", b"para", function_type) + pack_fixed_point(parameters)


GAMMA_2 = make_curve([512])
SRGB_CURVE = make_function(3, 2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045)


def make_profile(primaries, curve, **extra_tags):
    white = pack_fixed_point((0.9642, 1, 0.8249))
    tags = {"wtpt": b"XYZ \0\0\0\0" + white, **extra_tags}
    for channel, primary in zip("rgb", primaries, strict=True):
        tags[f"{channel}XYZ"] = b"XYZ \0\0\0\0" + pack_fixed_point(primary)
        tags[f"{channel}TRC"] = curve
    table, data, start = b"", b"", 132 + 12 * len(tags)
    for name, content in tags.items():
        table += struct.pack(">4s2I", name.encode(), start + len(data), len(content))
        data += content + bytes(-len(content) % 4)
    fields = start + len(data), 4, b"mntrRGB XYZ ", b"acsp", white, len(tags)
    return struct.pack(">I4xB3x12s12x4s28x12s48xI", *fields) + table + data


def convert_gamma_2_to_srgb(pixels, primaries):
    linear = ((pixels / 255) ** 2 @ primaries @ np.linalg.inv(SRGB)).clip(0, 1)
    return 255 * np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
