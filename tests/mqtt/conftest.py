import itertools

import pytest

from streamest_connectors.mqtt import source
from tests.databases.stores import postgres, postgres_server, sqlite  # noqa: F401
from tests.mqtt.broker import MOSQUITTO, GuardedMosquitto, Mosquitto

_numbers = itertools.count()


def started(kind):
    if not MOSQUITTO:
        pytest.skip("a real MQTT broker needs mosquitto")
    with kind() as broker:
        yield broker


@pytest.fixture(scope="session")
def broker():
    yield from started(Mosquitto)


@pytest.fixture(scope="session")
def guarded():
    yield from started(GuardedMosquitto)


@pytest.fixture
def topic():
    return f"test{next(_numbers)}"


@pytest.fixture(params=["5", "3.1.1"])
def version(request):
    return {"version": request.param}


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(source, "_RETRY_SECONDS", 0.02)
    monkeypatch.setattr("streamest.pipeline.run.runner._RETRY_SECONDS", 0.02)
