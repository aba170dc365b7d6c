"""Messages and checks that the commands share."""

import difflib
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path


def note(message: str) -> None:
    """Tell the user something without disturbing standard output."""
    print(f"note: {message}", file=sys.stderr)


def listing(items: Sequence[object], limit: int = 8) -> str:
    """Quote the first few items."""
    rest = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(map(repr, items[:limit])) + rest


def counted(count: int, noun: str) -> str:
    """Write a number with its noun, such as ``1 row`` or ``1,200 rows``."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def suggestion(name: str, choices: Iterable[str]) -> str:
    """Return a sentence that offers the closest choice, or nothing if none is close."""
    return "".join(f" Did you mean {c!r}?" for c in difflib.get_close_matches(name, choices, 1))


def check_output(output: Path | None, *inputs: Path | None) -> None:
    """Refuse, before any work is done, an output that is an input or cannot be written."""
    if output is None:
        return
    if output.is_dir():
        raise ValueError(f"{output} is a folder. Give the name of a file to write.")
    if not output.parent.is_dir():
        raise ValueError(
            f"The folder {output.parent} does not exist. Create it, or choose another."
        )
    if output.exists() and any(path and path.exists() and output.samefile(path) for path in inputs):
        raise ValueError(f"{output} is an input and would be overwritten. Choose another name.")
