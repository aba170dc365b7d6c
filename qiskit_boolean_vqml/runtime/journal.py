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
from .readings import Measurement

FORMAT = 1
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
        self.results: dict[str, Measurement] = {}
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

    def record_result(self, tag: str, measurements: dict[str, Measurement]) -> None:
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
                self._apply(record)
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
        kind, tag = record["type"], record.get("tag", "")
        if kind == "seed":
            self.seeds.append(record["seed"])
        elif kind == "intent":
            self.open[tag] = record
            self.shots += record["cost"]["shots"]
        elif kind == "submitted" and tag in self.open:
            self.open[tag]["job_id"] = record["job_id"]
        elif kind == "result":
            for key, parts in record["copies"].items():
                self.results[key] = Measurement(*np.array(parts, dtype=float))
            self.open.pop(tag, None)
        elif kind in ("failed", "unsent") and tag in self.open:
            intent = self.open.pop(tag)
            self.shots -= intent["cost"]["shots"] * (kind == "unsent")
