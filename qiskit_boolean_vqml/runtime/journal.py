"""An append-only record of submitted jobs and their results. See docs/journal.md for the format."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from .cost import Cost
from .readings import PauliEstimates

FORMAT = 1
_MAX_COUNT = 10**12
_NAME = "qiskit-boolean-vqml"
_HEADER = json.dumps({"journal": _NAME, "format": FORMAT}).encode()

Record = dict[str, Any]
# A copy's key, the Runtime pub that holds it, and its range in that pub's flattened results.
Entry = tuple[str, int, int, int]


class Journal:
    """What is known of earlier jobs. With no path it lasts only as long as this object.

    Attributes:
        results: The measurement of each copy whose job has finished.
        open: The intent of each job, by tag, that has no recorded outcome.
        seeds: The seeds that runs have drawn, in order.
        shots: The shots of every job that may have reached the device.
    """

    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        self.path = None if path is None else Path(path).expanduser().resolve()
        self.results: dict[str, PauliEstimates] = {}
        self.open: dict[str, Record] = {}
        self.seeds: list[int] = []
        self.shots = 0
        self._offset = 0
        self._has_header = self._mid_line = False
        with self.locked():
            pass

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes out, and catch up with what they have written."""
        if self.path is None:
            yield
            return
        # One lock object serves the whole process, so its own estimators never shut each other out.
        lock = FileLock(f"{self.path}.lock", is_singleton=True, thread_local=False)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise RuntimeError(
                f"The journal {self.path} is in use by another process. Wait for that process "
                "to end, or give this run a journal of its own."
            ) from None
        try:
            self._read(self.path)
            yield
        finally:
            lock.release()

    def record_seed(self, seed: int) -> None:
        """Note a seed that this run drew."""
        self._write({"type": "seed", "seed": seed})

    def record_intent(self, tag: str, cost: Cost, shots: int, entries: list[Entry]) -> None:
        """Note a job before submitting it. ``shots`` is the number for each circuit."""
        self._write(
            {"type": "intent", "tag": tag, "cost": asdict(cost), "shots": shots, "copies": entries}
        )

    def record_job(self, tag: str, job_id: str) -> None:
        """Note the identifier that the service gave a job."""
        self._write({"type": "submitted", "tag": tag, "job_id": job_id})

    def record_result(self, tag: str, measurements: dict[str, PauliEstimates]) -> None:
        """Note what a job measured."""
        copies = {key: [part.tolist() for part in each] for key, each in measurements.items()}
        self._write({"type": "result", "tag": tag, "copies": copies})

    def record_loss(self, tag: str, *, reached_device: bool) -> None:
        """Note that a job will give no result. Error texts stay out: they can hold credentials."""
        self._write({"type": "failed" if reached_device else "unsent", "tag": tag})

    def _write(self, record: Record) -> None:
        if self.path is None:
            self._apply(record)
            return
        self._append(self.path, json.dumps(record, separators=(",", ":")).encode())
        self._read(self.path)

    def _append(self, path: Path, line: bytes) -> None:
        with path.open("ab") as file:
            # A line that a crash cut short is ended, never removed.
            file.write(b"\n" * self._mid_line + line + b"\n")
            file.flush()
            os.fsync(file.fileno())

    def _read(self, path: Path) -> None:
        with path.open("a+b") as file:
            if file.seek(0, os.SEEK_END) < self._offset:
                raise RuntimeError(
                    f"The journal {path} was shortened or removed while in use. "
                    "Make a new estimator to go on."
                )
            file.seek(self._offset)
            for line in file:
                self._read_line(line)
                self._offset += len(line)
                self._mid_line = not line.endswith(b"\n")
        if not self._has_header:
            self._append(path, _HEADER)
            self._read(path)

    def _read_line(self, line: bytes) -> None:
        try:
            record = json.loads(line)
        except ValueError:
            record = None
        if self._has_header:
            if isinstance(record, dict) and "type" in record:
                try:
                    self._apply(record)
                except (TypeError, ValueError, OverflowError) as error:
                    raise ValueError(
                        f"The journal {self.path} has a damaged record ({error}): {line!r:.120}. "
                        "Restore the file, or delete that line, whose work is then paid for again."
                    ) from None
        elif isinstance(record, dict) and record.get("journal") == _NAME:
            if record.get("format") != FORMAT:
                raise ValueError(
                    f"The journal {self.path} has format {record.get('format')!r}, but this "
                    f"version reads format {FORMAT}. Upgrade {_NAME}, or start a new journal."
                )
            self._has_header = True
        elif not _HEADER.startswith(line.rstrip()):
            raise ValueError(
                f"journal must be a journal or a new file, but {self.path} holds something "
                "else. Choose another path."
            )

    def _apply(self, record: Record) -> None:
        match record:
            case {"type": "seed", "seed": int(seed)} if seed >= 0:
                self.seeds.append(seed)
            case {
                "type": "intent",
                "tag": str(tag),
                "cost": {"shots": int(total)},
                "shots": int(shots),
                "copies": list(entries),
            } if 0 < shots <= total <= _MAX_COUNT and all(map(_is_entry, entries)):
                self.open[tag] = record
                self.shots += total
            case {"type": "submitted", "tag": str(tag), "job_id": str(job_id)}:
                self.open.get(tag, {})["job_id"] = job_id
            case {"type": "result", "tag": str(tag), "copies": dict(copies)}:
                for key, parts in copies.items():
                    self.results[key] = PauliEstimates(*np.array(parts, dtype=float, ndmin=2))
                self.open.pop(tag, None)
            case {"type": "failed" | "unsent" as kind, "tag": str(tag)}:
                if (intent := self.open.pop(tag, None)) and kind == "unsent":
                    self.shots -= intent["cost"]["shots"]
            case {"type": "seed" | "intent" | "submitted" | "result" | "failed" | "unsent"}:
                raise ValueError("a field is missing or out of range")


def _is_entry(entry: object) -> bool:
    match entry:
        case (str(), int(pub), int(start), int(stop)):
            return pub >= 0 and 0 <= start < stop <= _MAX_COUNT
    return False
