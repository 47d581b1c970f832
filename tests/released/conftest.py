import pytest

from tests.released.samples import unpack


@pytest.fixture
def sample(request, tmp_path):
    """A copy of one stored sample, as a folder."""
    return unpack(*request.param, tmp_path)
