"""An append-only record of submitted jobs and their results. See docs/journal.md for the format."""

import json
import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from .._utils.arrays import Bits, Floats
from .cost import JOB_SECONDS, REP_DELAY, Cost
from .counts import Counts
from .records import Record, array_of, describe_bits, describe_pubs, encode, read_counts
from .samplers import Layout, PackedPub

FORMAT = 2
_MAX_COUNT = 10**12
_TYPES = ("seed", "twin", "job", "submitted", "counts", "failed", "unsent", "usage")
_FORMAT_1_TYPES = ("intent", "result")
_NAME = "qiskit-boolean-vqml"
_HEADER = json.dumps({"journal": _NAME, "format": FORMAT}).encode()


class Journal:
    """What is known of earlier jobs. With no path it lasts only as long as this object.

    Args:
        path: The file.
        is_simulated: Whether this run's jobs are. Simulated and real spending are counted apart.

    Attributes:
        results: For each copy whose job has finished, that job's counts and its index there.
        values: The same for format 1: each Pauli's value, standard error and readout correction.
        open: The intent of each job, by tag, that has no recorded outcome.
        seeds: The seeds that runs have drawn, in order.
        twins: The seed and calibration of each twin, by backend and place among an estimator's.
        relied_on: The keys of those that a job has followed.
        unbilled: The intent of each ended job, by tag, until the service has counted its time.
        spent: The shots and seconds of every job that may have reached the device.
    """

    def __init__(self, path: str | os.PathLike[str] | None, is_simulated: bool = False) -> None:
        self.path = None if path is None else Path(path).expanduser().resolve()
        self.results: dict[int, tuple[Counts, int]] = {}
        self.values: dict[str, Floats] = {}
        self.open: dict[str, Record] = {}
        self.seeds: list[int] = []
        self.twins: dict[tuple[str, int], Record] = {}
        self.relied_on: set[tuple[str, int]] = set()
        self.unbilled: dict[str, Record] = {}
        self.spent = Cost()
        self._is_simulated = is_simulated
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

    def record_twin(self, backend: str, index: int, seed: int, calibration: Record | None) -> None:
        """Note a twin, in place of any earlier one with that backend and index."""
        record = {"type": "twin", "backend": backend, "index": index}
        self._write(record | {"seed": seed, "calibration": calibration})

    def holders(self) -> dict[int, str]:
        """Return the tag of the open job that holds each copy."""
        return {key: tag for tag, intent in self.open.items() for key in _keys(intent)}

    def format_1_holders(self) -> dict[str, str]:
        """Return the same for the open jobs of format 1."""
        return {entry[0]: tag for tag, job in self.open.items() for entry in job.get("copies", ())}

    def record_intent(
        self,
        tag: str,
        cost: Cost,
        shots: int,
        twirls: int,
        pubs: Sequence[PackedPub],
        keys: Sequence[np.ndarray],
        layout: Layout,
    ) -> None:
        """Note a job before submitting it. Each of its circuits gets ``shots``."""
        record = {"type": "job", "tag": tag, "cost": asdict(cost), "shots": shots, "twirls": twirls}
        record["simulated"] = self._is_simulated
        self._write(record | {"pubs": describe_pubs(pubs, keys), "layout": layout})

    def record_job(self, tag: str, job_id: str) -> None:
        """Note the identifier that the service gave a job."""
        self._write({"type": "submitted", "tag": tag, "job_id": job_id})

    def record_bits(self, tag: str, bits: Sequence[Bits], seconds: float | None) -> None:
        """Note what a job measured, and the QPU time that the service counted, if it said."""
        pubs = describe_bits(self.open[tag], bits)
        self._write({"type": "counts", "tag": tag, "seconds": seconds, "pubs": pubs})

    def record_values(self, tag: str, values: dict[str, list]) -> None:
        """Note what a job of format 1 measured."""
        self._write({"type": "result", "tag": tag, "copies": values})

    def record_loss(self, tag: str, *, reached_device: bool, seconds: float | None = None) -> None:
        """Note that a job will give no result. Error texts stay out: they can hold credentials."""
        kind = "failed" if reached_device else "unsent"
        self._write({"type": kind, "tag": tag, "seconds": seconds})

    def record_usage(self, tag: str, seconds: float) -> None:
        """Note the QPU time of a job that the service had not counted when it ended."""
        self._write({"type": "usage", "tag": tag, "seconds": seconds})

    def _write(self, record: Record) -> None:
        if self.path is None:
            self._apply(record)
            return
        self._append(self.path, json.dumps(record, separators=(",", ":"), default=encode).encode())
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
                except (TypeError, ValueError, OverflowError, LookupError, zlib.error) as error:
                    raise ValueError(
                        f"The journal {self.path} has a damaged record ({error}): {line!r:.120}. "
                        "Restore the file, or delete that line, whose work is then paid for again."
                    ) from None
        elif isinstance(record, dict) and record.get("journal") == _NAME:
            if record.get("format") not in (1, FORMAT):
                raise ValueError(
                    f"The journal {self.path} has format {record.get('format')!r}, but this "
                    f"version reads up to {FORMAT}. Upgrade {_NAME}, or start a new journal."
                )
            self._has_header = True
        elif not _HEADER.startswith(line.rstrip().removesuffix(b"1")):
            raise ValueError(
                f"journal must be a journal or a new file, but {self.path} holds something "
                "else. Choose another path."
            )

    def _apply(self, record: Record) -> None:
        match record:
            case {"type": "seed", "seed": int(seed)} if seed >= 0:
                self.seeds.append(seed)
            case {"type": "twin", "backend": str(name), "index": int(index), "seed": int()}:
                self.twins[name, index] = record
            case {
                "type": "intent" | "job" as kind,
                "tag": str(tag),
                "cost": {"shots": int(total)} as cost,
                "shots": int(shots),
            } if 0 < shots <= total <= _MAX_COUNT and (
                all(map(_is_entry, record["copies"])) if kind == "intent" else _keys(record)
            ):
                seconds = _seconds(cost.setdefault("seconds", JOB_SECONDS + total * REP_DELAY))
                self.open[tag] = record
                self.relied_on.update(
                    key
                    for key, twin in self.twins.items()
                    if not (record.get("simulated") and twin.get("calibration"))
                )
                self._spend(record, Cost(shots=total, seconds=seconds))
            case {"type": "submitted", "tag": str(tag), "job_id": str(job_id)}:
                self.open.get(tag, {})["job_id"] = job_id
            case {"type": "result", "tag": str(tag), "copies": dict(copies)}:
                for key, parts in copies.items():
                    self.values[key] = np.array(parts, dtype=float).reshape(3, -1)
                self._close(tag, None)
            case {"type": "counts", "tag": str(tag), "pubs": list(pubs)}:
                for keys, counts in read_counts(self.open[tag], pubs) if tag in self.open else ():
                    self.results.update((key, (counts, index)) for index, key in enumerate(keys))
                self._close(tag, record.get("seconds"))
            case {"type": "failed" | "unsent" as kind, "tag": str(tag)}:
                self.open.get(tag, {})["has_failed"] = True
                self._close(tag, 0 if kind == "unsent" else record.get("seconds"))
            case {"type": "usage", "tag": str(tag), "seconds": seconds}:
                if tag in self.unbilled:
                    self._correct(self.unbilled.pop(tag), _seconds(seconds))
            case {"type": kind} if kind in _TYPES + _FORMAT_1_TYPES:
                raise ValueError("a field is missing or out of range")

    def _close(self, tag: str, seconds: float | None) -> None:
        """Forget an intent, and put the seconds that it really took in place of its estimate."""
        if (intent := self.open.pop(tag, None)) is None:
            return
        if seconds is not None:
            self._correct(intent, _seconds(seconds))
        elif intent["type"] == "job" and "job_id" in intent and not self._is_simulated:
            self.unbilled[tag] = intent | {"pubs": ()}

    def _correct(self, intent: Record, seconds: float) -> None:
        estimate = Cost(shots=intent["cost"]["shots"], seconds=intent["cost"]["seconds"])
        self._spend(intent, estimate.correction(seconds, "has_failed" in intent))

    def _spend(self, intent: Record, cost: Cost) -> None:
        if intent.get("simulated", self._is_simulated) == self._is_simulated:
            self.spent += cost


def _seconds(value: float) -> float:
    if not 0 <= value <= _MAX_COUNT:
        raise ValueError("a time is out of range")
    return float(value)


def _keys(intent: Record) -> list[int]:
    pubs = (pub for pub in intent.get("pubs", ()) if "keys" in pub)
    return [key for pub in pubs for key in array_of(pub, "keys").tolist()]


def _is_entry(entry: object) -> bool:
    match entry:
        case (str(), int(pub), int(start), int(stop)):
            return pub >= 0 and 0 <= start < stop <= _MAX_COUNT
    return False
