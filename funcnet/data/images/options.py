"""The `data` keys that the readers of images go by."""

from typing import Literal, Protocol

from funcnet.data.images.decoding import Form


class ImageOptions(Protocol):
    """The last three are those of a table that lists the images."""

    @property
    def form(self) -> Form: ...
    @property
    def broken(self) -> Literal["error", "skip"]: ...
    @property
    def target(self) -> str | None: ...
    @property
    def columns(self) -> tuple[str, ...] | None: ...
    @property
    def encoding(self) -> str | None: ...
