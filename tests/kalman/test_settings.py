import pytest

from streamest import KalmanFilter, UserError

NAMED = {"motion": "constant_velocity", "drift": 1, "measure": {"x": 1}}
MATRICES = {"states": ["a", "b"], "measure": ["z"], "F": [[1, 0], [0, 1]], "Q": [[1, 0], [0, 1]]}
MATRICES |= {"H": [[1, 0]], "R": [[1]]}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (NAMED | {"motion": "constant_speed"}, "constant_velocity"),
        (NAMED | {"drift": -1}, "cannot be -1"),
        (NAMED | {"drift": float("nan")}, "drift"),
        (NAMED | {"drift": {"X": 1}}, "Did you mean 'x'"),
        (NAMED | {"measure": {}}, "from 1 to 1000 readings"),
        (NAMED | {"measure": {"x": {"sd": 1}}}, "Did you mean 'std'"),
        (NAMED | {"measure": {"r": {"of": "hypot(x, y)", "std": 1}}}, "quantities is required"),
        (NAMED | {"measure": {"gps": {"lat": "a", "std": 1}}}, "takes `lat`, `lon` and `std`"),
        (NAMED | {"gate": 99.9}, "gate"),
        (NAMED | {"rewind": 5}, "needs `time`"),
        (NAMED | {"rewind": 10**9, "time": "t"}, "rewind"),
        (NAMED | {"time": "x"}, "is the time"),
        (NAMED | {"x0": [0, 0]}, "go together"),
        (NAMED | {"Q": [[1]]}, "does not go with `motion`"),
        (NAMED | {"modes": {"only": {}}}, "from 2 to 16"),
        (NAMED | {"measure": {f"x{i}": 1 for i in range(501)}}, "from 1 to 1000 states"),
        (NAMED | {"measure": {f"x{i}": 1 for i in range(500)}, "lag": 10_000}, "limit is 256 MB"),
        (MATRICES | {"H": [[1], [0]]}, r"H must be 1×2.* is 2×1"),
        (MATRICES | {"H": [1, 0]}, "a flat list"),
        (MATRICES | {"Q": [[1, 0.5], [0, 1]]}, "symmetric"),
        (MATRICES | {"Q": [[1, 2], [2, 1]]}, "not positive semi-definite"),
        (MATRICES | {"F": [[1, "a"], [0, 1]]}, "may not depend on the state 'a'"),
        (MATRICES | {"states": ["a", "a"]}, "taken twice"),
    ],
)
def test_a_mistake_is_named(settings, message):
    with pytest.raises(UserError, match=message):
        KalmanFilter(**settings)
