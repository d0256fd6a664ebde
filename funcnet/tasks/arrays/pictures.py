"""Grids as pictures, for the report."""

import colorsys

import numpy as np

from funcnet.reports.figures import Picture

_GOLDEN = 0.618034  # as a step of hue, it keeps any number of neighbours apart
_MOST_PIXELS = 96  # on a side


def shaded(grid: np.ndarray, like: np.ndarray | None = None) -> Picture:
    """Three channels in colour, or else their mean in grey, over the range of the values of `like`."""
    grid, like = (np.nan_to_num(a) for a in (grid, grid if like is None else like))
    if grid.shape[-1] != 3:
        grid, like = grid.mean(-1, keepdims=True), like.mean(-1)
    return Picture.of((255 * np.clip((grid - like.min()) / (np.ptp(like) or 1), 0, 1)).astype(np.uint8))


def coloured(classes: np.ndarray, count: int) -> Picture:
    """A colour for each of `count` classes, and black for none."""
    colours = [colorsys.hsv_to_rgb((0.6 + n * _GOLDEN) % 1, 0.6, 0.95) for n in range(count)]
    step = -(-max(classes.shape) // _MOST_PIXELS)  # shrinking by averages would make colours of no class
    return Picture.of((255 * np.array([*colours, (0, 0, 0)])).astype(np.uint8)[classes[::step, ::step]])
