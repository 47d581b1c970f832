"""Matches a job's column names to those of an input."""

import difflib
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

from streamest_connectors.batch import Request
from streamest_connectors.errors import UserError


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """A name without the case and spacing in which people differ.

    >>> plain("  Air  Temp ") == plain("air_temp")
    True
    """
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def copied_names(request: Request) -> list[str]:
    """The columns that the output repeats."""
    return list(dict.fromkeys((*request.key_columns, *request.time_columns, *request.keep)))


def requested_names(request: Request) -> list[str]:
    hemispheres = [form.hemisphere for form in request.degrees.values() if form.hemisphere]
    return list(dict.fromkeys((*copied_names(request), *request.numbers, *hemispheres)))


def matches(name: str, available: Sequence[str]) -> list[int]:
    """The places of the columns that `name` could mean. An exact match wins."""
    exact = [place for place, other in enumerate(available) if other == name]
    return exact or [place for place, other in enumerate(available) if plain(other) == plain(name)]


def locate(names: Iterable[str], available: Sequence[str], source: str) -> dict[str, int]:
    """The place of each name among the columns of `source`."""
    places = {name: matches(name, available) for name in names}
    problems = [
        _mismatch(name, len(found), available, source)
        for name, found in places.items()
        if len(found) != 1
    ]
    if problems:
        raise UserError("\n".join(problems))
    return {name: found[0] for name, found in places.items()}


def as_hinted(available: Sequence[str], hints: Sequence[str]) -> list[str]:
    """The columns, spelled as the job spells them where it names them."""
    columns = list(available)
    for hint in hints:
        found = matches(hint, available)
        if len(found) == 1 and available[found[0]] not in hints:
            columns[found[0]] = hint
    return columns


def _mismatch(name: str, count: int, available: Sequence[str], source: str) -> str:
    if count:
        return (
            f"{source} has {count} columns named '{name}'. "
            "Rename one, or name them all afresh with input.columns."
        )
    shown = [other[:60] for other in available if other]
    nearest = difflib.get_close_matches(name, shown, n=1)
    advice = f" Did you mean '{nearest[0]}'?" if nearest else ""
    if not nearest and not name.isascii() and not all(map(str.isascii, shown)):
        advice = " If the names look garbled, set input.encoding."
    listed = ", ".join(map(repr, shown[:30])) + (", ..." if len(shown) > 30 else "")
    return f"{source} has no column '{name}'.{advice} Its columns are {listed}."
