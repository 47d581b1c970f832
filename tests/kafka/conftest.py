import signal

import pytest

from tests.kafka.broker import Cluster, missing_tools
from tests.kafka.registry import Registry
from tests.kafka.rig import CLIENTS, Rig


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    if missing := missing_tools():
        pytest.skip(f"a real Kafka broker needs Java 17 and Maven; not found: {', '.join(missing)}")
    with Cluster(tmp_path_factory.mktemp("kafka")) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def mortal_cluster(cluster, tmp_path_factory):
    """One to kill. A lone broker that times out a transaction as it starts can leave it hanging."""
    with Cluster(tmp_path_factory.mktemp("kafka"), sweep_ms=3_600_000) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def registry(cluster, tmp_path_factory):
    with Registry(tmp_path_factory.mktemp("registry")) as registry:
        yield registry


@pytest.fixture(autouse=True)
def deadline():
    """A job rides out any outage, so a fault could otherwise keep a test waiting for ever."""
    before = signal.signal(signal.SIGALRM, lambda *_: pytest.fail("timed out"))
    signal.alarm(600)
    yield
    signal.alarm(0)
    signal.signal(signal.SIGALRM, before)


@pytest.fixture(params=CLIENTS)
def rig(request, cluster, tmp_path):
    with Rig(cluster.servers, tmp_path, request.param) as rig:
        yield rig


@pytest.fixture
def quick_rig(cluster, tmp_path):
    """For what does not depend on the client."""
    with Rig(cluster.servers, tmp_path, "confluent") as rig:
        yield rig
