"""Which files make up an input: those of a glob, and the earlier generations of a rotated log."""

import glob
import re
from pathlib import Path


def is_glob(pattern: str) -> bool:
    return bool(re.search(r"[*?\[]", pattern)) and not Path(pattern).exists()


def expand(pattern: str) -> dict[str, Path]:
    """The files that match, in natural order, by names that survive a move of their folder."""
    parts = Path(pattern).parts
    fixed = 0
    while Path(*parts[: fixed + 1]).is_dir() and fixed < len(parts) - 1:
        fixed += 1
    root = Path(*parts[:fixed])
    names = glob.glob(str(Path(*parts[fixed:])), root_dir=root, recursive=True)  # noqa: PTH207
    return {name: root / name for name in sorted(names, key=natural) if (root / name).is_file()}


def natural(name: str) -> tuple[list[str | int], str]:
    """Orders names as people number them.

    >>> sorted(["log10.csv", "log9.csv", "Log1.csv"], key=natural)
    ['Log1.csv', 'log9.csv', 'log10.csv']
    """
    pieces = re.split("([0-9]+)", name.casefold())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], name


def rotated_copies(path: Path) -> list[Path]:
    """Files such as log.csv.1, log.1.csv.gz and log-2024-01-31.csv, oldest first."""
    stem, suffix = re.escape(path.stem), re.escape(path.suffix)
    stamp = r"(?:\.\d+|\.old|[-._]\d{4}-?\d\d-?\d\d[-\d._T:]*)"
    shape = re.compile(rf"{stem}(?:{suffix}{stamp}|{stamp}{suffix})(?:\.gz|\.zst|\.bz2)?")
    copies = [other for other in path.parent.iterdir() if shape.fullmatch(other.name)]
    # Of two written in the same instant, the one with the higher number was rotated first.
    copies.sort(key=lambda other: natural(other.name), reverse=True)
    return sorted(copies, key=lambda other: other.stat().st_mtime_ns)
