"""Reads formulas. Only arithmetic and the functions listed here get through; nothing is run."""

import ast
import itertools
import math
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from streamest.errors import UserError, suggestion
from streamest.kernels.program import Op
from streamest.models.formulas.expressions import TIME, Expr, constant, operation, variable

MAX_LENGTH = 2000
MAX_DEPTH = 100

_OPERATORS = {
    ast.Add: Op.ADD,
    ast.Sub: Op.SUBTRACT,
    ast.Mult: Op.MULTIPLY,
    ast.Div: Op.DIVIDE,
    ast.Pow: Op.POW,
    ast.Mod: Op.MOD,
}
_UNARY = "sqrt exp log sin cos tan asin acos atan sinh cosh tanh abs sign floor".split()  # noqa: SIM905
_BINARY = ["atan2", "hypot", "pow", "min", "max"]


def _plain(name: str) -> Callable[..., Expr]:
    return lambda *operands: operation(Op[name.upper()], *operands)


FUNCTIONS: dict[str, tuple[int, Callable[..., Expr]]] = {
    **{name: (1, _plain(name)) for name in _UNARY},
    **{name: (2, _plain(name)) for name in _BINARY},
    "log10": (1, lambda a: operation(Op.LOG, a) / math.log(10)),
    "radians": (1, lambda a: a * (math.pi / 180)),
    "degrees": (1, lambda a: a * (180 / math.pi)),
}

# A quoted name, or a word. Words are set aside too, so that `lambda` or `in` can name a column.
_NAME = re.compile(r"`([^`]*)`|(?<![\w.])([^\W\d]\w*(?:\.\w+)*)")


@dataclass(frozen=True)
class Scope:
    """What the names in a formula mean: first `names`, then the time, and else a column.

    >>> Scope(time="t").parse("gain * sin(2*pi*t/86400) + `Flow [l/s]`", "features").names("column")
    ['Flow [l/s]', 'gain']
    """

    time: str | None = None
    columns: Sequence[str] | None = None  # those of the input, when they are known
    names: Mapping[str, Expr] = field(default_factory=dict)

    def with_names(self, names: Mapping[str, Expr]) -> "Scope":
        return replace(self, names={**self.names, **names})

    def parse(self, entry: str | float, where: str) -> Expr:
        """A number or a formula. Messages name the setting `where`."""
        try:
            parsed = self._text(entry) if isinstance(entry, str) else constant(entry)
        except (_Refused, OverflowError) as error:
            raise UserError(f"{where}: cannot read {str(entry)[:80]!r}: {error}.") from None
        if parsed.value is not None and not math.isfinite(parsed.value):
            raise UserError(f"{where}: {str(entry)[:80]!r} is not a finite number.")
        return parsed

    def column(self, name: str) -> Expr:
        """The column of exactly this name."""
        return TIME if name == self.time else variable("column", name)

    def _text(self, text: str) -> Expr:
        if len(text) > MAX_LENGTH:
            raise _Refused(f"it is longer than {MAX_LENGTH} characters")
        if text in self.names or text == self.time or text in (self.columns or ()):
            return self.names.get(text) or self.column(text)
        try:
            return self._formula(text)
        except _Refused:
            if self.columns is not None or not text.strip() or "interp(" in text:
                raise
            # Until the input is seen, text such as "Flow [l/s]" may yet be a column's name.
            return self.column(text)

    def _formula(self, text: str) -> Expr:
        words: dict[str, re.Match[str]] = {}

        def set_aside(word: re.Match[str]) -> str:
            words[f"_{len(words)}"] = word
            return f" _{len(words) - 1} "

        source = " ".join(_NAME.sub(set_aside, text).replace("^", "**").split())
        if "#" in source:
            raise _Refused(_HINT)
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(source, mode="eval")
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise _Refused(_HINT) from None
        return self._node(tree.body, words, MAX_DEPTH)

    def _node(self, node: ast.expr, words: Mapping[str, re.Match[str]], depth: int) -> Expr:
        if depth == 0:
            raise _Refused(f"it is nested more than {MAX_DEPTH} deep")

        def inner(child: ast.expr) -> Expr:
            return self._node(child, words, depth - 1)

        match node:
            case ast.Constant(value=int() | float() as value):
                return constant(value)
            case ast.Name(id=word) if word in words:
                quoted, bare = words[word].groups()
                return self._word(bare) if quoted is None else self._quoted(quoted)
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
                return -inner(operand) if isinstance(sign, ast.USub) else inner(operand)
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return operation(_OPERATORS[type(op)], inner(left), inner(right))
            case ast.Call(
                func=ast.Name(id=word), args=[x, ast.List(elts=xs), ast.List(elts=ys)], keywords=[]
            ) if word in words and words[word][0] == "interp":
                return _interpolation(inner(x), [*map(inner, xs)], [*map(inner, ys)])
            case ast.Call(func=ast.Name(id=word)) if word in words and words[word][0] == "interp":
                raise _Refused(
                    "interp takes a value and two lists, as in interp(x, [0, 1], [3, 4])"
                )
            case ast.Call(func=ast.Name(id=word), args=operands, keywords=[]) if word in words:
                return _function(words[word][0], [inner(each) for each in operands])
        raise _Refused(_HINT)

    def _quoted(self, name: str) -> Expr:
        return self.names.get(name) or self.column(name)

    def _word(self, name: str) -> Expr:
        if name == "pi" and name not in self.names and name not in (self.columns or ()):
            return constant(math.pi)
        return self._quoted(name)


_HINT = (
    "it is neither a column nor a formula of numbers, names, + - * / ** % and functions; "
    "inside a formula, put `backticks` round a name with other characters"
)


class _Refused(Exception):
    pass


def _function(name: str, operands: list[Expr]) -> Expr:
    if name not in FUNCTIONS:
        hint = suggestion(name, [*FUNCTIONS, "interp"])
        raise _Refused(f"there is no function {name!r}. {hint}".rstrip(".?"))
    count, build = FUNCTIONS[name]
    if len(operands) != count:
        raise _Refused(f"{name} takes {count} value{'s' * (count > 1)}, not {len(operands)}")
    return build(*operands)


def _interpolation(x: Expr, points: list[Expr], values: list[Expr]) -> Expr:
    """Straight lines between the points, and the nearest value beyond them, as in `numpy.interp`.

    At either end the slope is that of the table, so that a state on its bound is still observed.
    """
    knots = [point.value for point in points if point.value is not None]
    if not 2 <= len(points) == len(values):
        raise _Refused("the two lists of interp must be equally long, with at least two entries")
    if len(knots) < len(points) or not all(a < b for a, b in itertools.pairwise(knots)):
        raise _Refused("the first list of interp must be numbers that rise")
    below = operation(Op.MAX, operation(Op.SIGN, knots[0] - x), 0.0)
    above = operation(Op.MAX, operation(Op.SIGN, x - knots[-1]), 0.0)
    within = x * (1.0 - below - above) + below * knots[0] + above * knots[-1]
    total, last = values[0], len(knots) - 1
    for k in range(last):
        clipped = operation(Op.MAX, within, knots[k]) if k else within
        clipped = operation(Op.MIN, clipped, knots[k + 1]) if k + 1 < last else clipped
        total += (clipped - knots[k]) * ((values[k + 1] - values[k]) / (knots[k + 1] - knots[k]))
    return total
