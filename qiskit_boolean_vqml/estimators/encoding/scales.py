"""Ordered columns: how their cells become numbers, and how a threshold is written."""

import math
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from ..._utils.arrays import Floats, Indices
from .cells import Values, distinct_values, fold, format_number

SCALE_KINDS = ("number", "integer", "date", "duration", "rank")
MAX_INTEGER_CATEGORIES = 8
_INTEGER = re.compile(r"[+-]?\d{1,40}")
_ISO_DATE = re.compile(r"\d{4}([-/.])\d\d?\1\d\d?([T ][^Mm]*)?|(19|20)\d\d-\d\d")
_CLOCK = re.compile(r"(.*?)( \d\d?:\d\d(:\d\d)?( ?[AP]M)?)?", re.IGNORECASE)
_SHORT_DATE = re.compile(r"\d\d?([-/])(\d\d?|[A-Za-z]{3})\1(\d\d)( .*)?")
# POSIX reads these years of two digits as 2040 to 2068, and a table may well mean 1940 to 1968.
_DOUBTFUL_YEARS, _START_OF_2040 = range(40, 69), 2_208_988_800
_SERIAL_DAY = re.compile(r"[1-6]\d{4}(\.\d+)?")  # as spreadsheets count days
_STRAYS_EXAMINED, _MOST_PLACEHOLDERS = 50, 3
# Hours and minutes, or minutes and seconds: the order is the same.
_TWO_FIELDS, _TWO_FIELD_FORMAT = re.compile(r"\d\d?:[0-5]\d"), "%H:%M"
_DURATION = re.compile(
    r"-?(\d+ days?,? \+?)?\d+:\d\d:\d\d(\.\d+)?|-?\d+ (day|hour|minute|\w*second)s?|P[\dT].*[DHMS]"
)


@dataclass(frozen=True)
class Scale:
    """What a column's thresholds measure.

    Attributes:
        kind: ``"number"``; ``"integer"``, for whole numbers too large for a float; ``"date"`` or
            ``"duration"``, in seconds; or ``"rank"``, for ordered categories.
        reference: The integer that counts as 0, the format of dates that are not ISO 8601 or of
            times with two fields, or the ordered categories.
    """

    kind: str = "number"
    reference: Any = None

    def read(self, column: Any, name: str, known: Sequence[Any] = ()) -> tuple[Indices, Values]:
        """Return what :func:`distinct_values` does, with the numbers on this scale.

        Dates may be in another format than before. ``known`` lists the cells that are no dates.
        """
        if self.kind == "date" and isinstance(column.dtype, pd.PeriodDtype):
            column = column.dt.to_timestamp()
        if (self.kind, column.dtype.kind) in (("date", "M"), ("duration", "m")):
            indices, distinct = pd.factorize(column)
            return indices, Values(np.append(self._seconds(distinct), np.nan))
        indices, values = distinct_values(column, name)
        converted = self.convert(values)
        words = {fold(word, False) for word in known if isinstance(word, str)}
        sample = converted.texts[:: 1 + len(converted.texts) // _STRAYS_EXAMINED]
        unread = [text for text in sample if fold(text, False) not in words]
        if self.kind == "date":
            return indices, _with_other_dates(values, converted, unread, name)
        if self.reference == _TWO_FIELD_FORMAT and (
            longer := [*filter(_DURATION.fullmatch, unread)]
        ):
            raise ValueError(
                f"Column {name!r} has {longer[0]!r}, but had times of two fields in training, "
                "which may start with hours or with minutes. Write the new ones likewise."
            )
        return indices, converted

    def convert(self, values: Values) -> Values:
        """Put values on this scale. Those that do not belong on it become texts."""
        if self.kind == "number":
            return values
        spellings, keys = values.spellings(), values.keys(False)
        if self.kind == "integer":
            numbers = values.numbers - float(self.reference)
            for index in values.text_indices.tolist():
                if _INTEGER.fullmatch(spellings[index]):
                    numbers[index] = int(spellings[index]) - self.reference
        elif self.kind == "rank":
            order, labels = distinct_values(np.array(self.reference, dtype=object), "categories")
            exact = {label: rank for rank, label in enumerate(self.reference)}
            loose = {key: rank for rank, key in enumerate(labels.keys(False)[order])}
            pairs = zip(spellings, keys, strict=True)
            numbers = np.array([exact.get(text, loose.get(key, np.nan)) for text, key in pairs])
        else:
            pattern = _ISO_DATE if self.kind == "date" else _DURATION
            cells = [text.removesuffix(" UTC") for text in spellings]
            if self.reference == _TWO_FIELD_FORMAT:
                cells = [s[:-3] if s.count(":") == 2 and s.endswith(":00") else s for s in cells]
                cells = [s + ":00" if _TWO_FIELDS.fullmatch(s) else "" for s in cells]
            numbers = self._seconds([s if pattern.fullmatch(s) else None for s in cells])
            if self.kind == "date" and self.reference:
                dates = self._seconds(spellings, self.reference)
                is_doubtful = (dates >= _START_OF_2040) & ("%y" in self.reference)
                numbers = np.fmin(numbers, np.where(is_doubtful, np.nan, dates))
        rest = np.flatnonzero(np.isnan(numbers) & pd.notna(keys))
        return Values(numbers, rest, spellings[rest].tolist())

    def _seconds(self, cells: Any, date_format: str = "ISO8601") -> Floats:
        if self.kind == "duration":
            spans = pd.to_timedelta(cells, errors="coerce").to_numpy()
        else:
            dates = pd.to_datetime(cells, format=date_format, utc=True, errors="coerce")
            spans = dates.tz_localize(None).to_numpy("datetime64[us]") - np.datetime64(0, "us")
        return spans / np.timedelta64(1, "s")

    def cut_between(self, low: float, high: float) -> float:
        """Return a cut near the middle that is short to write, so that the bit's name is exact."""
        middle = low / 2 + high / 2
        for unit in {"number": (), "integer": (), "rank": (1,)}.get(self.kind, (86400, 60, 1)):
            if (cut := middle // unit * unit) >= low:
                return cut
        for digits in range(17):
            cut = float(f"{middle:.{digits}e}")
            if low < cut < high and math.fabs(cut - middle) <= high / 8 - low / 8:
                return cut
        return low

    def label(self, cut: float) -> str:
        """Write a threshold in the column's own terms."""
        if self.kind == "date":
            date = np.datetime64(round(cut * 1e6), "us")
            return str(np.datetime_as_string(date, unit="auto"))
        if self.reference == _TWO_FIELD_FORMAT:
            return "{}:{:02}".format(*divmod(int(cut) // 60, 60))
        if self.kind == "duration":
            return str(pd.Timedelta(cut, "s")).removesuffix(" 00:00:00")
        if self.kind == "rank":
            return str(self.reference[int(cut)])
        return str(self.reference + math.floor(cut)) if self.reference else format_number(cut)


def scale_of_type(dtype: Any) -> Scale | None:
    """Return the scale that a column's type declares, if it declares one."""
    if getattr(dtype, "ordered", False):
        indices, values = distinct_values(dtype.categories, "categories")
        return Scale("rank", tuple(values.spellings()[indices]))
    if dtype.kind == "M" or isinstance(dtype, pd.PeriodDtype):
        return Scale("date")
    return Scale("duration") if dtype.kind == "m" else None


def scale_of_texts(values: Values, name: str) -> Scale | None:
    """Return the scale on which most of a column's distinct values lie, if they are texts."""
    integers = [int(text) for text in values.texts if _INTEGER.fullmatch(text)]
    if integers:
        integers += values.numbers[np.isfinite(values.numbers)].tolist()
        median = int(sorted(integers)[len(integers) // 2])
        is_ordered = len(integers) > MAX_INTEGER_CATEGORIES
        return Scale("integer", median if abs(median) > 2**52 else 0) if is_ordered else None
    sample = values.texts[:: 1 + len(values.texts) // 1000]
    if 2 * len(values.texts) < len(values.numbers):
        return None
    clocks = [text for text in values.texts if text[:1].isdigit() and ":" in text[:4]]
    if (short_clocks := list(filter(_TWO_FIELDS.fullmatch, clocks))) and short_clocks == clocks:
        return Scale("duration", _TWO_FIELD_FORMAT) if 2 * len(clocks) > len(values.texts) else None
    if short_clocks and any(map(_DURATION.fullmatch, clocks)):
        warnings.warn(
            f"Column {name!r} has times of three fields beside some such as {short_clocks[0]!r}, "
            "which may start with hours or with minutes, so they are read as unordered "
            "categories. Write them all as H:MM:SS.",
            stacklevel=2,
        )
        return None
    candidates = [
        Scale(kind)
        for kind, pattern in (("date", _ISO_DATE), ("duration", _DURATION))
        if 2 * sum(bool(pattern.fullmatch(text)) for text in sample) > len(sample)
    ]
    short = list(filter(None, map(_SHORT_DATE.fullmatch, sample)))
    dated = [text for text in sample if re.search(r"\b(19|20)\d\d\b", text)]
    if not any(int(match[3]) in _DOUBTFUL_YEARS for match in short):
        dated += [match[0] for match in short]
    if not candidates and 2 * len(dated) > len(sample):
        formats = sorted({form for text in dated[:5] for form in _date_formats(text)})
        candidates = [Scale("date", form) for form in formats or ("%m/%Y", "%b %Y", "%B %Y")]
    readings = [scale.convert(values).numbers for scale in candidates]
    counts = [np.isfinite(numbers).sum() for numbers in readings]
    if 2 * max(counts, default=0) <= len(values.texts):
        return None
    best = int(np.argmax(counts))
    for numbers, count in zip(readings, counts, strict=True):
        # A format that reads some cells otherwise is ruled out only if it reads a strict subset.
        reads_others = (np.isfinite(numbers) & np.isnan(readings[best])).any()
        if (np.abs(numbers - readings[best]) > 0).any() and (reads_others or count == counts[best]):
            warnings.warn(
                f"Column {name!r} has dates such as {dated[0]!r}, in which the order of day, "
                "month and year is unclear, so they are read as unordered categories. Write them "
                "as YYYY-MM-DD, or convert them with pandas.to_datetime(..., format=...).",
                stacklevel=2,
            )
            return None
    return candidates[best]


def _with_other_dates(values: Values, converted: Values, unread: list[str], name: str) -> Values:
    """Also read the dates that ``converted`` left as texts, as after a spreadsheet rewrote them."""
    numbered = [text for text in unread if re.search(r"\d", text)]
    # A few such texts, like 0000-00-00, may stand for missing dates.
    strays = numbered if len(numbered) > _MOST_PLACEHOLDERS else [*filter(_may_be_a_date, numbered)]
    if not strays:
        return converted
    with warnings.catch_warnings(action="ignore"):
        scale = scale_of_texts(values, name)
    is_read = np.isfinite(converted.numbers)
    if scale and scale.kind == "date" and "%y" not in (scale.reference or ""):
        other = scale.convert(values)
        if np.array_equal(other.numbers[is_read], converted.numbers[is_read]):
            return other
    elif len(converted.texts) <= is_read.sum():  # a few slips, which count as unseen values
        return converted
    raise ValueError(
        f"Column {name!r} has dates such as {strays[0]!r}, which are not written as in training, "
        "so that their day, month or century is unclear. Write them as YYYY-MM-DD."
    )


def _may_be_a_date(text: str) -> bool:
    readings = (pd.to_datetime(text, format=form, errors="coerce") for form in _date_formats(text))
    return bool(_SERIAL_DAY.fullmatch(text)) or (len(text) > 5 and any(map(pd.notna, readings)))


def _date_formats(text: str) -> list[str]:
    """Return the formats that a date may have, whichever of its parts comes first."""
    day, clock, seconds, half = _CLOCK.fullmatch(text).groups("")  # type: ignore[union-attr]
    time = (" %I:%M" if half else " %H:%M") * bool(clock) + ":%S" * bool(seconds)
    time += half[:-2] + "%p" if half else ""
    if short := _SHORT_DATE.fullmatch(day):
        orders = ("dmy", "mdy", "ymd") if short[2].isdigit() else ("dby",)
        return [short[1].join(f"%{field}" for field in order) + time for order in orders]
    with warnings.catch_warnings(action="ignore"):  # pandas remarks on the order of the day
        guesses = [guess_datetime_format(day, dayfirst) for dayfirst in (False, True)]
    return [guess + time for guess in guesses if guess]
