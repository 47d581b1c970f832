"""What a fit has learned."""

import html
import math
from dataclasses import dataclass
from decimal import Decimal
from typing import Any


@dataclass(frozen=True)
class Learned:
    """One number. If the log does not pin it down, `stderr` is NaN and `remark` says why."""

    value: float
    stderr: float = math.nan
    remark: str = ""

    def __str__(self) -> str:
        """
        >>> str(Learned(122.876, 12.8)), str(Learned(1, remark="no effect"))
        ('122.876 ± 13', '1 (no effect)')
        """
        spread = "" if math.isnan(self.stderr) else f" ± {float(f'{self.stderr:.2g}'):g}"
        return f"{self.value:g}{spread}{self.remark and f' ({self.remark})'}"


@dataclass(frozen=True)
class Fit:
    settings: dict[str, Any]  # the model's table, with what was learned in its place
    learned: dict[str, Learned]  # by place in that table
    rows: int
    outliers: int = 0  # rows that were set aside
    log_likelihood: float = math.nan

    def summary(self) -> str:
        lines = (f"  {name} = {learned}" for name, learned in self.learned.items())
        return "\n".join([self._heading(), *lines])

    def _repr_html_(self) -> str:
        """The summary as a notebook shows it."""
        rows = (
            f"<tr><th>{html.escape(name)}</th><td>{html.escape(str(learned))}</td></tr>"
            for name, learned in self.learned.items()
        )
        return f"<table><caption>{self._heading()}</caption>{''.join(rows)}</table>"

    def _heading(self) -> str:
        facts = [f"Fitted to {self.rows:,} rows"]
        if self.outliers:
            facts.append(f"{self.outliers:,} set aside as outliers")
        if not math.isnan(self.log_likelihood):
            facts.append(f"log-likelihood {self.log_likelihood:.2f}")
        return ", ".join(facts)


def span_text(seconds: float, digits: int = 3) -> str:
    """As a job would give it.

    >>> span_text(604_800), span_text(5400), span_text(0.25), span_text(31_557_600, 6)
    ('1w', '1.5h', '250ms', '365.25d')
    """
    units = {"w": 604_800, "d": 86_400, "h": 3600, "m": 60, "s": 1}
    if seconds % units["w"]:
        del units["w"]
    unit, size = next((it for it in units.items() if seconds >= it[1]), ("ms", 1e-3))
    return f"{Decimal(f'{seconds / size:.{digits}g}'):f}{unit}"


def rounded(value: float, stderr: float = math.nan) -> float:
    """Five digits, or more if the standard error calls for them.

    >>> rounded(122.87634, 12.8), rounded(0.123456789, 1e-6)
    (122.88, 0.12345679)
    """
    sharp = 0 < stderr < abs(value)
    digits = max(5, int(math.log10(abs(value) / stderr)) + 3) if sharp else 5
    return float(f"{value:.{digits}g}")
