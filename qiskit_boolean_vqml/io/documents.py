"""The envelope of a model file: one versioned JSON document, which holds data and no code."""

import json
import os
from importlib.metadata import version
from pathlib import Path
from typing import Any

from .atomic import replace_file

FORMAT_NAME = "qiskit-boolean-vqml"
FORMAT_VERSION = 2


def write_document(path: str | os.PathLike[str], content: dict[str, Any]) -> None:
    """Write a model file, with one line for each key."""
    header = {"format": FORMAT_NAME, "version": FORMAT_VERSION, "written_by": version(FORMAT_NAME)}
    lines = (
        f'"{key}": {json.dumps(value, allow_nan=False)}'
        for key, value in (header | content).items()
    )
    replace_file(path, ("{\n" + ",\n".join(lines) + "\n}\n").encode())


def read_document(path: Path) -> dict[str, Any]:
    """Return a model file's content, if this release can read it."""
    content = path.read_bytes()
    foreign = f"{path} is not a {FORMAT_NAME} model file. Pass one that save or fit has written."
    try:
        stored = json.loads(content)
    except (ValueError, RecursionError) as error:
        if content.strip() and FORMAT_NAME.encode() not in content[:100]:
            raise ValueError(foreign) from None
        raise ValueError(
            f"{path} is a truncated or damaged model file ({error}). Copy or save it again."
        ) from None
    if not isinstance(stored, dict) or stored.get("format") != FORMAT_NAME:
        raise ValueError(foreign)
    if stored.get("version") not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"{path} has format version {stored.get('version')!r}, and this release reads up to "
            f"version {FORMAT_VERSION}. Upgrade {FORMAT_NAME} to read newer files."
        )
    return stored
