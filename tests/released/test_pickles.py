"""What a release pickled loads, says what it said then, and goes on as it would have."""

import json
import pickle

import pytest

from tests.released.samples import ROUNDING, stored
from tests.released.usage import use


def to_rounding(value):
    if not isinstance(value, float):
        return value
    return pytest.approx(value, ROUNDING["rel_tol"], ROUNDING["abs_tol"], nan_ok=True)


@pytest.mark.parametrize("again", [False, True], ids=["loaded", "pickled again"])
@stored("pickles")
def test_it_goes_on(sample, again):
    thing = pickle.loads((sample / "object.pickle").read_bytes())
    if again:
        thing = pickle.loads(pickle.dumps(thing))
    script = json.loads((sample / "usage.json").read_bytes())
    said, expected = use(thing, script["rows"], script["call"]), script["said"]
    if sample.name == "rls-sparse":
        del expected["/row 4/"]  # 0.1.0 ignored the other features of a sample with a new one
    found = {place: said.get(place, "absent") for place in expected}
    assert found == {place: to_rounding(value) for place, value in expected.items()}
