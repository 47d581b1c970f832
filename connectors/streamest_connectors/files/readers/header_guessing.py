"""Finds a table's header with no job to name its columns, and makes up the names that it lacks."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from typing import NamedTuple

import msgspec

from streamest_connectors.files.options import InputOptions
from streamest_connectors.files.readers.fields import (
    header_cells,
    holds_values,
    is_comment,
    split,
    without_empty_tail,
)
from streamest_connectors.files.readers.layout import (
    DELIMITERS,
    ROWS_CONSULTED,
    Layout,
    below_header,
    below_titles,
    header_candidates,
    header_text,
    rows_below,
    widths_agree,
)
from streamest_connectors.limits import MAX_LINES_ABOVE_HEADER


def guess_layout(
    lines: Sequence[str], options: InputOptions, *, more_to_come: bool
) -> Layout | None:
    """The header is the line that best labels the rows below it."""
    delimiters = options.delimiter or DELIMITERS
    readings = [
        (_fit(layout, lines, index), bool(is_unmarked and names[0]), layout)
        for index in sorted({*header_candidates(lines, set()), *_above_rows(lines)})
        for text, end in [header_text(lines, index)]
        for delimiter in delimiters
        for is_unmarked, names in enumerate(header_cells(text, delimiter))
        if len(names) > 1 or delimiter == delimiters[0]
        for layout in [below_header(lines, index, end, names, delimiter)]
    ]
    if not readings:
        return None
    fit, _, layout = max(readings, key=lambda reading: reading[:2])
    if not (fit.is_header and fit.splits_rows) and (bare := _unnamed(lines, delimiters)):
        # One word above rows such as 1,5 heads a column with decimal commas.
        layout = bare if not fit.is_header or (bare.width > 1 and bare.delimiter != ",") else layout
    rows = rows_below(lines, layout.start, layout.delimiter, layout.stamps)
    return None if more_to_come and len(rows) < ROWS_CONSULTED else _fully_named(layout, rows)


class _Fit(NamedTuple):
    """How well a line labels the rows below it, most telling first."""

    is_header: bool  # it has words where they have values, and about as many fields
    splits_rows: bool
    is_delimited: bool  # by something other than spaces, which any title has
    is_last_header: bool  # no other table begins among the rows
    is_exact: bool  # in its number of fields, and not by chance from far above the rows
    labels: int  # the distinct ones; types and units repeat
    is_no_comment: bool


def _fit(layout: Layout, lines: Sequence[str], index: int) -> _Fit:
    names, delimiter = without_empty_tail(layout.names), layout.delimiter
    rows = rows_below(lines, layout.start, delimiter, layout.stamps)
    values = max((sum(holds_values([cell]) for cell in row) for row in rows), default=1)
    labels = {name for name in names if name.strip("#%/") and not holds_values([name])}
    is_exact = widths_agree(layout, lines)
    # Rows may be shorter or a little wider, but a sentence's words are no names.
    is_near = 1 < layout.width <= 1.5 * len(names) and delimiter != " " and len(labels) > 1
    is_header = (is_exact or is_near) and 2 * sum(holds_values([it]) for it in names) < values
    following = lines[layout.start : layout.start + ROWS_CONSULTED]
    others = (split(line, delimiter) for line in following if line.strip() != lines[index].strip())
    is_last = not any(
        not holds_values(cells) and len(set(cells) - {""}) >= max(2, layout.width / 2)
        for cells in others
        if not is_comment(cells[0] if cells else "")
    )
    splits = bool(rows) and layout.width > 1
    is_no_comment = not lines[index].lstrip().startswith(("#", "//", "%"))
    first = next((it for it in following if it.strip() and not is_comment(it)), "")
    is_exact &= holds_values(split(first, delimiter)) and (
        is_no_comment or layout.start == index + 1
    )
    return _Fit(
        is_header,
        splits,
        delimiter != " ",
        is_last,
        is_exact,
        len(labels),
        is_no_comment,
    )


def _above_rows(lines: Sequence[str]) -> Iterator[int]:
    """The few lines above each of the first stretches of lines that are alike."""
    filled = [it for it, line in enumerate(lines) if line.strip(DELIMITERS)]
    shapes = groupby(range(len(filled)), lambda at: _shape(lines[filled[at]]))
    stretches = (list(stretch) for _, stretch in shapes)
    for start, *_ in islice((it for it in stretches if len(it) >= 3), 4):
        yield from (it for it in filled[max(0, start - 4) : start] if it <= MAX_LINES_ABOVE_HEADER)


def _shape(line: str) -> tuple[bool, ...]:
    """Whether a line's first few fields start with a digit."""
    return tuple(it[:1].isdigit() for it in re.split(r"[-,;\t| \"]+", line[:200].strip())[:4])


def _unnamed(lines: Sequence[str], delimiters: str) -> Layout | None:
    """The table that the rows make if none of the lines is a header."""
    layouts = [below_titles(lines, [""], it, stamps=it == " ") for it in delimiters]

    def merit(layout: Layout) -> tuple[bool, bool, int]:
        rows = rows_below(lines, layout.start, layout.delimiter, layout.stamps)
        is_table = layout.width > 1 and 2 * sum(len(it) == layout.width for it in rows) >= len(rows)
        return is_table, bool(rows), -";\t|, ".find(layout.delimiter)

    best = max(layouts, key=merit)
    if not merit(best)[1]:
        return None
    return msgspec.structs.replace(best, names=[""] * best.width, is_renamed=True)


def _fully_named(layout: Layout, rows: list[list[str]]) -> Layout:
    """Each field that holds something gets a name of its own."""
    names = list(without_empty_tail(layout.names))
    width = min((len(without_empty_tail(row)) for row in rows), default=0)
    if layout.is_renamed or width > len(names):
        width = layout.width if layout.is_renamed else width
        has_row_names = width == len(names) + 1 and _starts_with_row_names(rows)
        names = ["", *names] if has_row_names else names + [""] * (width - len(names))
    seen: Counter[str] = Counter()
    for place, name in enumerate(names):
        seen[name] += 1
        if not name and (layout.is_renamed or any(row[place : place + 1] != [""] for row in rows)):
            names[place] = f"column {place + 1}"
        elif name and seen[name] > 1:
            names[place] = f"{name} {seen[name]}"
    if names == list(without_empty_tail(layout.names)):
        return layout
    return msgspec.structs.replace(layout, names=names, is_renamed=True)


def _starts_with_row_names(rows: list[list[str]]) -> bool:
    """R numbers the rows, and gives that column no heading."""
    return all(row[0] == str(number) for number, row in enumerate(rows, 1))
