"""What the plots share."""

from typing import Any

from matplotlib.axes import Axes

# Names from a user's table are text, whatever dollar signs or underscores they hold.
PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
_LONGEST_LABEL = 48


def axes_or_new(ax: Axes | None, width: float, height: float) -> Axes:
    """Return ``ax``, or the axes of a new figure of this size in inches."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(figsize=(width, height), layout="constrained")[1]


def shorten(label: str, length: int = _LONGEST_LABEL) -> str:
    """Cut the middle out of a long label; both ends usually tell it from the others."""
    half = (length - 1) // 2
    return label if len(label) <= length else f"{label[:half]}…{label[-half:]}"
