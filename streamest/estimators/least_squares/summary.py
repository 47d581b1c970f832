"""A regression table, as text and as HTML."""

import html
import math
from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

_EMPTY = "Nothing has been learned yet."


@dataclass(frozen=True)
class Summary:
    """A regression table, which prints as text and shows as a table in a notebook.

    Parameters
    ----------
    coefficients
        A row for each term: target, term, coef, stderr, t, p, low, high and impact. The impact is
        the partial R²: the share that the term explains of what the others leave.
    targets
        A row for each target: target, samples, dof, sigma, rss and r2.
    level
        The probability of the interval from low to high.
    """

    coefficients: pl.DataFrame
    targets: pl.DataFrame
    level: float

    def __repr__(self) -> str:
        width = max(map(len, ["term", *self.coefficients["term"]]))
        titles = "".join(f"{title:>12}" for title in self._titles())
        lines = []
        for caption, table in self._tables():
            lines += [caption, f"{'':{width}}{titles}  impact"]
            for term, *values, impact in table.rows():
                cells = "".join(f"{_cell(value):>12}" for value in values)
                bar = f"{impact:8.0%} {'#' * round(10 * impact)}" if impact >= 0 else ""
                note = "  undetermined" if math.isnan(values[0]) else bar
                lines.append(f"{term:{width}}{cells}{note}".rstrip())
        return "\n".join(lines) or _EMPTY

    def _repr_html_(self) -> str:
        titles = "".join(f"<th>{title}</th>" for title in ["term", *self._titles(), "impact"])
        lines = []
        for caption, table in self._tables():
            lines += [f"<table><caption>{html.escape(caption)}</caption>", f"<tr>{titles}</tr>"]
            for term, *values, impact in table.rows():
                texts = [*map(_cell, values), f"{impact:.0%}" if impact >= 0 else "-"]
                cells = "".join(f"<td>{text}</td>" for text in texts)
                lines.append(f"<tr><th>{html.escape(term)}</th>{cells}</tr>")
            lines.append("</table>")
        return "\n".join(lines) or _EMPTY

    def _titles(self) -> list[str]:
        bounds = (f"{100 * (1 + side * self.level) / 2:g}%" for side in (-1, 1))
        return ["coef", "stderr", "t", "p", *bounds]

    def _tables(self) -> Iterator[tuple[str, pl.DataFrame]]:
        """Each target's caption and coefficients."""
        for target, samples, dof, sigma, _, r2 in self.targets.rows():
            figures = f"sigma {_cell(sigma)}, R² {_cell(r2)}, degrees of freedom {_cell(dof)}"
            table = self.coefficients.filter(target=target).drop("target")
            yield f"{target}: {samples:,} samples, {figures}", table


def _cell(value: float) -> str:
    return "-" if math.isnan(value) else f"{value:.5g}"
