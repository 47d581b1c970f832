import pytest

from tests.spark.cluster import QUICK_START, session


@pytest.fixture(scope="session")
def on_spark():
    """The package under test. Its own message says why a test is skipped."""
    return pytest.importorskip("streamest.spark", exc_type=ImportError)


@pytest.fixture(scope="session")
def spark(on_spark, tmp_path_factory):
    # A zone with summer time, and small Arrow batches, so that neither can go unnoticed.
    settings = {
        "spark.sql.session.timeZone": "America/New_York",
        "spark.sql.execution.arrow.maxRecordsPerBatch": "700",
        "spark.log.level": "OFF",
    }
    with session(tmp_path_factory.mktemp("spark"), QUICK_START | settings) as spark:
        yield spark
