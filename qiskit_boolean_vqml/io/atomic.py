"""Writing a file so that a failure leaves the old one intact."""

import os
import shutil
import uuid
from contextlib import suppress
from pathlib import Path


def replace_file(path: str | os.PathLike[str], content: bytes) -> None:
    """Put ``content`` at ``path`` in one step, keeping links and permissions."""
    if Path(path).exists() and not Path(path).is_file():  # a pipe or device cannot be replaced
        Path(path).write_bytes(content)
        return
    target = Path(path).resolve()
    # Not from `tempfile`, whose files stay private to their owner.
    draft = target.with_name(f".saving-{uuid.uuid4().hex}")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:  # name the user's file, not the draft
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from None
    finally:
        with suppress(OSError):
            draft.unlink()
