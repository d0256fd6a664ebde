"""Bounds on input, far above real use, that stop a damaged or hostile file before it fills memory."""

CONFIG_BYTES = 1 << 20
CONFIG_VALUES = 50_000  # after aliases are expanded
CONFIG_DEPTH = 64
LAYERS = 20_000  # in a model, with every part of a container counted
STACKED = 1_000  # of one layer's blocks or cells, and members of an ensemble
LINE_CHARACTERS = 1 << 26
IMAGE_PIXELS = 178_956_970  # Pillow's own
UNPACKED_BYTES, UNPACKED_RATIO = 1 << 29, 200  # a compressed file may pass either, but not both


def unpacked_room(stored: int) -> int:
    return max(UNPACKED_BYTES, UNPACKED_RATIO * stored)
