"""Matrices whose entries are numbers or formulas."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamest.errors import UserError, suggestion
from streamest.kernels.kalman.factor import INDEFINITE
from streamest.kernels.program import Op
from streamest.models.formulas.expressions import (
    ZERO,
    Expr,
    constant,
    derivative,
    is_linear,
    operation,
    substitute,
    variable,
)
from streamest.models.formulas.parser import Scope

_ASYMMETRY = 1e-9


class Matrix:
    """The numbers are an array, so that a large constant matrix stays cheap."""

    def __init__(self, rows: int, columns: int) -> None:
        self.numbers = np.zeros((rows, columns))
        self.formulas: dict[tuple[int, int], Expr] = {}

    def __getitem__(self, at: tuple[int, int]) -> Expr:
        return self.formulas.get(at) or constant(self.numbers[at])

    def __setitem__(self, at: tuple[int, int], entry: Expr) -> None:
        self.formulas.pop(at, None)
        self.numbers[at] = entry.value or 0.0
        if entry.value is None:
            self.formulas[at] = entry

    @classmethod
    def column(cls, entries: Sequence[Expr]) -> "Matrix":
        matrix = cls(len(entries), 1)
        for i, entry in enumerate(entries):
            matrix[i, 0] = entry
        return matrix

    @property
    def pattern(self) -> np.ndarray:
        """Where an entry may be other than zero."""
        pattern: np.ndarray = self.numbers != 0
        for at in self.formulas:
            pattern[at] = True
        return pattern

    @property
    def is_diagonal(self) -> bool:
        pattern = self.pattern
        return bool(np.count_nonzero(pattern) == np.count_nonzero(pattern.diagonal()))

    def variables(self, row: int | None = None) -> set[Expr]:
        """What the matrix, or one row of it, depends on."""
        entries = (entry for (i, _), entry in self.formulas.items() if row in (None, i))
        return set().union(*(entry.variables for entry in entries))

    def times(self, vector: Sequence[Expr], offset: "Matrix") -> list[Expr]:
        """The formulas of self · vector + offset."""
        return [
            sum((self[i, j] * vector[j] for j in np.flatnonzero(row).tolist()), offset[i, 0])
            for i, row in enumerate(self.pattern)
        ]

    def padded(self, rows: int, columns: int) -> "Matrix":
        """With so many rows and columns of zeros more."""
        larger = Matrix(0, 0)
        larger.numbers = np.pad(self.numbers, ((0, rows), (0, columns)))
        larger.formulas = dict(self.formulas)
        return larger

    def within_blocks(self, size: int, block_of: Callable[[int], int]) -> "Matrix":
        """Each row cut down to the `size` columns of its own block."""
        cut = Matrix(len(self.numbers), size)
        for i, row in enumerate(self.numbers):
            cut.numbers[i] = row[block_of(i) * size : (block_of(i) + 1) * size]
        cut.formulas = {(i, j % size): entry for (i, j), entry in self.formulas.items()}
        return cut


@dataclass(frozen=True)
class Functions:
    """Functions of the state: slopes · x + offsets if they are linear, and else `formulas`."""

    slopes: Matrix
    offsets: Matrix
    formulas: list[Expr] | None = None

    @classmethod
    def of(cls, formulas: list[Expr], states: Sequence[str]) -> "Functions":
        index = {name: j for j, name in enumerate(states)}
        slopes = Matrix(len(formulas), len(states))
        for i, formula in enumerate(formulas):
            for name in formula.names("state"):
                slopes[i, index[name]] = derivative(formula, variable("state", name))
        if not all(is_linear(formula, "state") for formula in formulas):
            return cls(slopes, Matrix(len(formulas), 1), formulas)
        origin = {variable("state", name): ZERO for name in states}
        return cls(slopes, Matrix.column([substitute(formula, origin) for formula in formulas]))

    def variables(self, row: int | None = None) -> set[Expr]:
        if self.formulas is None:
            return self.slopes.variables(row) | self.offsets.variables(row)
        chosen = self.formulas if row is None else [self.formulas[row]]
        return set().union(*(formula.variables for formula in chosen))

    def same_quantity_as(self) -> np.ndarray:
        """For each function, the first that differs from it by no more than an offset."""
        varying = defaultdict(set)
        for (i, j), entry in self.slopes.formulas.items():
            varying[i].add((j, entry))
        first: dict[object, int] = {}
        slopes = [
            (row.tobytes(), frozenset(varying[i])) for i, row in enumerate(self.slopes.numbers)
        ]
        return np.array([first.setdefault(each, i) for i, each in enumerate(slopes)])

    def is_nonlinear_in(self, states: Sequence[str]) -> np.ndarray:
        """[functions, states]: which states must be known before each can be linearised."""
        depends = np.zeros(self.slopes.numbers.shape, np.int64)
        for i, formula in enumerate(self.formulas or ()):
            if not is_linear(formula, "state"):
                # A step such as floor(x) has no slope to show what it depends on.
                needs = self.slopes.variables(i) or formula.variables
                depends[i] = [variable("state", name) in needs for name in states]
        return depends


def read_matrix(
    given: Any, rows: Sequence[str], columns: Sequence[str], scope: Scope, where: str
) -> Matrix:
    """A list of rows. A 1×1 matrix may be written as its entry."""
    given = given if isinstance(given, list) else [[given]]
    widths = {len(row) if isinstance(row, list) else None for row in given}
    if len(given) != len(rows) or widths != {len(columns)}:
        found = "a flat list" if None in widths else f"{len(given)}×{'/'.join(map(str, widths))}"
        raise UserError(
            f"{where} must be {len(rows)}×{len(columns)}, with a row for each of {_few(rows)} "
            f"and a column for each of {_few(columns)}, but is {found if given else 'empty'}."
        )
    matrix = Matrix(len(rows), len(columns))
    for i, row in enumerate(given):
        for j, entry in enumerate(row):
            if type(entry) is float and entry - entry == 0:
                matrix.numbers[i, j] = entry
            elif entry != 0:
                matrix[i, j] = read_entry(entry, scope, f"{where}[{i}][{j}]")
    return matrix


def read_vector(given: Any, names: Sequence[str], scope: Scope, where: str) -> Matrix:
    """A list with an entry for each name, or a table of the entries that are not zero."""
    if given is None or isinstance(given, Mapping):
        require_known(given or {}, names, where)
        given = [(given or {}).get(name, 0.0) for name in names]
    given = given if isinstance(given, list) else [given]
    if len(given) != len(names):
        raise UserError(
            f"{where} must have {len(names)} entries, for {_few(names)}, but has {len(given)}."
        )
    return Matrix.column([read_entry(each, scope, f"{where}[{i}]") for i, each in enumerate(given)])


def read_covariance(given: Any, names: Sequence[str], scope: Scope, where: str) -> Matrix:
    """A matrix, or a table of the variances that are not zero."""
    if isinstance(given, Mapping):
        require_known(given, names, where)
        matrix = Matrix(len(names), len(names))
        for i, name in enumerate(names):
            matrix[i, i] = read_entry(given.get(name, 0.0), scope, f"{where}.{name}")
    else:
        matrix = read_matrix(given, names, names, scope, where)
    varying = np.zeros(matrix.numbers.shape, bool)
    for at in matrix.formulas:
        varying[at] = True
    check_covariance(matrix.numbers, where, varying)
    return matrix


def check_covariance(numbers: np.ndarray, where: str, varying: np.ndarray | None = None) -> None:
    """It must be symmetric and, but for entries that are `varying` by row, semi-definite."""
    varying = np.zeros(numbers.shape, bool) if varying is None else varying
    scales = np.sqrt(np.abs(np.outer(numbers.diagonal(), numbers.diagonal())))
    uneven = np.abs(numbers - numbers.T) > _ASYMMETRY * scales + 1e-14 * np.abs(numbers)
    if len(places := np.argwhere(uneven | (varying != varying.T))):
        i, j = places[0]
        raise UserError(f"{where} must be symmetric, but [{i}][{j}] differs from [{j}][{i}].")
    fixed = ~varying.any(axis=1)
    if not _is_semi_definite(numbers[np.ix_(fixed, fixed)]):
        raise UserError(
            f"{where} is not positive semi-definite: a variance is negative, or the covariances "
            "are too large for the variances."
        )


def read_variance(deviation: object, scope: Scope, where: str) -> Expr:
    """The square of a standard deviation. It keeps the sign, so that a negative one is caught."""
    entry = read_entry(deviation, scope, where)
    variance = entry * operation(Op.ABS, entry)
    if variance.value is not None and not 0 <= variance.value < math.inf:
        raise UserError(f"{where} is a standard deviation, and cannot be {deviation}.")
    return variance


def require_known(given: Any, names: Sequence[str], where: str) -> None:
    if unknown := [name for name in given if name not in names]:
        raise UserError(*(f"{where}: there is no {n!r}. {suggestion(n, names)}" for n in unknown))


def _is_semi_definite(numbers: np.ndarray) -> bool:
    kept = numbers.diagonal() > 0
    if numbers[~kept].any():
        return False
    deviations = np.sqrt(numbers.diagonal()[kept])
    correlations = numbers[np.ix_(kept, kept)] / deviations / deviations[:, None]
    if not np.isfinite(correlations).all():
        return False
    return bool(np.linalg.eigvalsh(correlations).min(initial=0) >= -INDEFINITE / 100)


def read_entry(entry: Any, scope: Scope, where: str) -> Expr:
    if isinstance(entry, bool) or not isinstance(entry, int | float | str):
        raise UserError(f"{where} must be a number or a formula, not {entry!r:.40}.")
    parsed = scope.parse(entry, where)
    if states := parsed.names("state"):
        raise UserError(
            f"{where} may not depend on the state {states[0]!r}. "
            "Write nonlinear motion with `next`, and a nonlinear measurement with `of`."
        )
    return parsed


def _few(names: Sequence[str]) -> str:
    return f"({', '.join(names[:6])}{', ...' if len(names) > 6 else ''})"
