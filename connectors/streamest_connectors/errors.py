"""Errors that a user can mend, as opposed to faults in streamest."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """Bad settings or bad data. Each of `problems` names one cause."""

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(self.problems)


class NotText(UserError):
    """A file does not decode."""

    @classmethod
    def of(cls, file: object, encoding: str | None) -> "NotText":
        return cls(
            f"{file} is not text in the encoding {encoding or 'UTF-8'}. Set input.encoding, such "
            'as "cp1252" or "utf-16" for a file from Windows, or save it as UTF-8.'
        )


class NewestFirst(UserError):
    """An input runs backwards in time, and must be sorted."""


class AmbiguousNumbers(UserError):
    """A mark in a column could be decimal or could group digits."""


class AmbiguousTimes(UserError):
    """The times could be read in two ways, and `time_format` or `time_unit` must say which."""


def missing_extra(subject: str, extra: str) -> UserError:
    return UserError(
        f"{subject}, which needs the {extra} extra. "
        f'In streamest\'s checkout, run: pip install ".[{extra}]"'
    )


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists some.

    >>> suggestion("drfit", ["motion", "drift"])
    "Did you mean 'drift'?"
    """
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name[:100].lower(), by_lower_case, n=1)
    if nearest:
        return f"Did you mean {by_lower_case[nearest[0]]!r}?"
    names = [repr(candidate) for candidate in by_lower_case.values()]
    return f"Known: {', '.join(names[:30]) or 'none'}{', ...' if len(names) > 30 else ''}."
