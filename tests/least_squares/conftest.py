import functools

import pytest

from tests.least_squares.ways import WAYS


@pytest.fixture(params=WAYS)
def run(request, tmp_path):
    """Runs a model's table on a frame, in each way in turn."""
    return functools.partial(request.param, folder=tmp_path)
