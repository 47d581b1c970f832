import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"
SERVERS = (
    *(f"tests/{it}" for it in ("kafka", "spark", "mqtt", "databases")),
    *(f"tests/released/test_{it}" for it in ("kafka", "spark")),
)

# The first example pays for compiling kernels, so no deadline can hold.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """Public data sets, which lie beside the checkout and are not part of it."""
    if not SHARED_DATA.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return SHARED_DATA


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Tests that share a server run in one worker, and so do those of one file."""
    for item in items:
        path = item.path.relative_to(config.rootpath).as_posix()
        server = next((it for it in SERVERS if path.startswith(it)), None)
        item.add_marker(pytest.mark.xdist_group(server or path))
        if server or "page" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.slow)


def pytest_sessionfinish(session):
    """In CI everything is installed, so a skipped test is a hole."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("CI") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("CI allows no skipped test.", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
