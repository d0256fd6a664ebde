"""The `data` keys that the readers of images go by."""

from typing import Protocol

from funcnet.data.images.decoding import Form
from funcnet.data.media import ListOptions


class ImageOptions(ListOptions, Protocol):
    @property
    def form(self) -> Form: ...
