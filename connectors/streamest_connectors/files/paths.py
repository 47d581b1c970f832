"""Which files make up an input: those of a glob, and the earlier generations of a rotated log."""

import bisect
import glob
import re
import time
from pathlib import Path

from streamest_connectors.errors import UserError


class Listing:
    """The files of an input in order, and which of them has been reached."""

    def __init__(self, pattern: str) -> None:
        path = Path(pattern)
        if path.is_dir():
            raise UserError(f"The input {path} is a folder. Use a glob, such as {path / '*.csv'}.")
        self.is_pipe = pattern == "-" or (path.exists() and not path.is_file())
        self._glob = pattern if is_glob(pattern) else None
        self._paths = expand(pattern) if self._glob else {"": path}
        if not self.is_pipe and not any(file.exists() for file in self._paths.values()):
            fault = "matches no file" if self._glob else "does not exist"
            raise UserError(f"The input {pattern} {fault}.")
        self._names = list(self._paths)
        self._next, self._look_after = 1, 0.0
        self.name, self.path = self._names[0], self._paths[self._names[0]]
        # Only the sizes of the files before `name` count. The later ones are listed ahead, so
        # that all positions can share this dict, rather than each holding a copy.
        self.sizes = self._later_sizes()

    def resume(self, name: str, sizes: dict[str, int]) -> Path | None:
        self.name, self.path = name, self._paths.get(name, self.path)
        self._locate(sizes)
        return self._paths.get(name)

    def next_name(self, *, look_again: bool) -> str | None:
        is_last = self._next == len(self._names)
        if is_last and look_again and self._glob and (now := time.monotonic()) >= self._look_after:
            self._paths = expand(self._glob)
            self._names = list(self._paths)
            self._locate(self.sizes)
            self._look_after = now + 10 * (time.monotonic() - now)  # a tenth of a core at most
        return self._names[self._next] if self._next < len(self._names) else None

    def move_on(self) -> Path:
        size = self.path.stat().st_size if self.path.exists() else 0
        if self.sizes.get(self.name) != size:
            self.sizes = self.sizes | {self.name: size}
        self.name = self._names[self._next]
        self.path = self._paths[self.name]
        self._next += 1
        return self.path

    def progress(self, share_of_file: float) -> float:
        return (self._next - 1 + share_of_file) / max(1, len(self._names))

    def _locate(self, sizes: dict[str, int]) -> None:
        self._next = bisect.bisect(self._names, natural_order(self.name), key=natural_order)
        for name in self._names[: self._next]:
            if name != self.name and sizes.get(name) != self._paths[name].stat().st_size:
                raise UserError(
                    f"{self._paths[name]} is new or has changed, but comes before {self.name}, "
                    "which has been read. Only the last file of a glob may grow. Start afresh "
                    "with --restart."
                )
        self.sizes = sizes | self._later_sizes()

    def _later_sizes(self) -> dict[str, int]:
        return {name: self._paths[name].stat().st_size for name in self._names[self._next :]}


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
    return {
        name: root / name for name in sorted(names, key=natural_order) if (root / name).is_file()
    }


def natural_order(name: str) -> tuple[list[str | int], str]:
    """Orders names as people number them.

    >>> sorted(["log10.csv", "log9.csv", "Log1.csv"], key=natural_order)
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
    copies.sort(key=lambda other: natural_order(other.name), reverse=True)
    return sorted(copies, key=lambda other: other.stat().st_mtime_ns)
