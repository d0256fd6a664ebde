"""HTML in which every text is escaped, unless it is marked as markup."""

import html

from funcnet.util.console import printable


class Html(str):
    __slots__ = ()


def tag(name: str, /, *children: object, **attributes: object) -> Html:
    """In an attribute's name, `_` is `-`, and is dropped at the end."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_escaped(str(value))}"' for key, value in attributes.items()
    )
    end = "" if name in ("img", "meta") else f"</{name}>"
    return Html(f"<{name}{written}>{''.join(map(_escaped, children))}{end}")


def _escaped(value: object) -> str:
    return (
        value
        if isinstance(value, Html)
        else html.escape(printable(str(value)).encode(errors="replace").decode())
    )
