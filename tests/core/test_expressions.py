import math

import mpmath
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamest import UserError
from streamest.kernels import rows
from streamest.kernels.runtime.memory import Floats, Routine
from streamest.kernels.runtime.plans import Plan, entry
from streamest.models.formulas.expressions import derivative, is_linear, variable
from streamest.models.formulas.parser import FUNCTIONS, MAX_DEPTH, MAX_LENGTH, Scope
from streamest.models.formulas.registers import Registers

SCOPE = Scope(columns=["a", "b"])


class Job(Plan):
    compute: Routine[Floats]
    registers: Floats


def run(job: Job) -> int:
    return job.compute(job.registers)


def compiled_value(expression, **columns):
    registers = Registers(list(columns))
    target = registers.block(1)
    code = registers.program([(target, expression)])
    values = registers.fresh()
    values[rows.COLUMNS : rows.COLUMNS + len(columns)] = list(columns.values())
    entry(run, Job(compute=code, registers=values))()
    return values[target]


def oracle_case(name, count):
    function = {"abs": abs, "min": min, "max": max, "pow": pow}.get(name) or getattr(mpmath, name)
    if count == 1:
        return f"{name}(a * b)", lambda a, b: function(a * b)
    return f"{name}(a, b)", function


ORACLES = dict(oracle_case(name, count) for name, (count, _) in FUNCTIONS.items()) | {
    "-a^2 + 2**b / (a - 3) - 1e-1": lambda a, b: -(a**2) + 2**b / (a - 3) - 0.1,
    "(5 * a) % b * pi": lambda a, b: (5 * a) % b * mpmath.pi,
    "a**7 * b**-2": lambda a, b: a**7 * b**-2,
}


@pytest.mark.parametrize("text", ORACLES)
def test_values_and_derivatives_match_mpmath(text):
    parsed = SCOPE.parse(text, "f")
    for name, order in ("", (0, 0)), ("a", (1, 0)), ("b", (0, 1)):
        expression = derivative(parsed, variable("column", name)) if name else parsed
        expected = float(mpmath.diff(ORACLES[text], (0.3, 0.7), order))
        assert compiled_value(expression, a=0.3, b=0.7) == pytest.approx(expected, abs=1e-13)


def test_a_power_of_zero_has_a_finite_slope_in_its_exponent():
    slope = derivative(SCOPE.parse("a**b", "f"), variable("column", "b"))
    assert compiled_value(slope, a=0.0, b=2.0) == 0.0


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("a-b", ["a-b"]),
        ("a - b", ["a", "b"]),
        ("Flow [l/s]", ["Flow [l/s]"]),
        ("2 * `Flow [l/s]` + object.temperature", ["Flow [l/s]", "object.temperature"]),
        ("lambda * in + température", ["in", "lambda", "température"]),
    ],
)
def test_names(text, columns):
    assert Scope(columns=["a-b", "Flow [l/s]"]).parse(text, "f").names("column") == columns


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("__import__('os').getcwd()", "neither a column nor a formula"),
        ("a[0]", "neither a column"),
        ("a if b else 1", "neither a column"),
        ("a # b", "neither a column"),
        ("sine(a)", "Did you mean 'sin'"),
        ("atan2(a)", "takes 2 values"),
        ("9**9**9**9", "not a finite number"),
        ("1" * 400, "too large"),
        ("-" * (MAX_DEPTH + 1) + "a", "nested more than"),
        ("(" * 900 + "a" + ")" * 900, "neither a column"),
        ("a" + " " * MAX_LENGTH, "longer than"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals_name_the_setting_and_the_cause(text, message):
    with pytest.raises(UserError, match=f"^kalman.F: .*{message}"):
        SCOPE.parse(text, "kalman.F")


@pytest.mark.parametrize(
    ("text", "linear"),
    [("2*x + sin(a)*x/3 - b", True), ("x*x", False), ("1/x", False), ("floor(x)", False)],
)
def test_linearity(text, linear):
    scope = SCOPE.with_names({"x": variable("state", "x")})
    assert is_linear(scope.parse(text, "f"), "state") is linear


PIECES = [*"ab019+-*/%^(),.`'\"[]\\\n\0 _e", "**", "sin(", "atan2(", "pi", "1e308", "lambda", "é"]


@settings(max_examples=1500)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join) | st.text(max_size=20))
def test_any_text_is_parsed_or_refused(text):
    try:
        parsed = SCOPE.parse(text, "f")
    except UserError as error:
        assert str(error).startswith("f: ")
    else:
        assert parsed.value is None or math.isfinite(parsed.value)
        assert derivative(parsed, variable("column", "a")).variables <= parsed.variables
