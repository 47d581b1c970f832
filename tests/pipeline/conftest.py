import pytest

from tests.pipeline.jobs import readings, write_job


@pytest.fixture
def job(tmp_path):
    """A job with 100 clean rows in in.csv."""
    readings(100).write_csv(tmp_path / "in.csv")
    return write_job(tmp_path)
