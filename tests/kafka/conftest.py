import pytest

from tests.kafka.broker import Cluster, missing_tools
from tests.kafka.rig import CLIENTS, Rig


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    if missing := missing_tools():
        pytest.skip(f"a real Kafka broker needs Java 17 and Maven; not found: {', '.join(missing)}")
    with Cluster(tmp_path_factory.mktemp("kafka")) as cluster:
        yield cluster


@pytest.fixture(params=CLIENTS)
def rig(request, cluster, tmp_path):
    with Rig(cluster.servers, tmp_path, request.param) as rig:
        yield rig
