"""The entry point, which turns errors and warnings into short messages."""

import functools
import gc
import importlib
import io
import os
import sys
import warnings
from collections.abc import Sequence
from types import ModuleType

from .arguments import build_parser
from .console import note


def main(argv: Sequence[str] | None = None) -> int:
    """Run ``boolean-vqml`` and return its exit code: 0, 1 for bad input, or 130 for Ctrl-C."""
    arguments = build_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # labels must survive a redirect in any locale
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        with warnings.catch_warnings():
            once = functools.cache(note)  # each fold may repeat a warning
            warnings.showwarning = lambda message, *_, **__: once(str(message))
            _command(arguments.command, is_own_process=argv is None).run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # a reader such as `head` has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (OSError, ValueError, MemoryError) as error:
        reason = str(error) or "There is not enough memory."
        if isinstance(error, OSError) and error.filename:
            reason = f"{error.filename}: {error.strerror}."
        print(f"boolean-vqml: error: {reason}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _command(name: str, is_own_process: bool) -> ModuleType:
    """Import a command with its libraries only now, so that --help needs none of them."""
    if is_own_process:
        gc.disable()
    module = importlib.import_module(f".{name}", __package__)
    if is_own_process:  # the libraries' objects live until the exit, so scanning them is wasted
        gc.freeze()
        gc.enable()
    return module
