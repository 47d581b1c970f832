"""A running job's tally over HTTP: /metrics for Prometheus, and /health."""

import contextlib
import logging
import time
from collections.abc import Iterator
from typing import Any
from wsgiref.types import StartResponse, WSGIEnvironment

from prometheus_client import CollectorRegistry, ProcessCollector, make_wsgi_app, start_wsgi_server
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    Metric,
    SummaryMetricFamily,
)
from prometheus_client.registry import Collector

from streamest.pipeline.monitoring.tally import Tally

log = logging.getLogger(__name__)

# The run loop comes round several times a second, even when no row does.
_STALL_SECONDS = 60


def health(tally: Tally) -> str:
    if tally.in_outage:
        return "outage"
    if tally.alive_at is None:
        return "starting"
    return "ok" if time.monotonic() - tally.alive_at < _STALL_SECONDS else "stalled"


class _TallyCollector(Collector):
    """Names go streamest_<stage>_<event>_<unit>."""

    def __init__(self, tally: Tally) -> None:
        self._tally = tally

    def collect(self) -> Iterator[Metric]:
        tally = self._tally
        gauges = {
            "input_lag_messages": ("Messages that wait in this worker's partitions.", tally.lag),
            "input_read_ratio": ("The share of a finite input that is read.", tally.progress),
            "estimator_tracked_keys": ("Keys that have a state.", tally.keys),
        }
        for name, (meaning, value) in gauges.items():
            if value is not None:
                yield GaugeMetricFamily(f"streamest_{name}", meaning, value)
        yield SummaryMetricFamily(
            "streamest_estimator_innovation_nis",
            "Normalised innovation squared, over the rows with the status ok.",
            tally.nis_count,
            tally.nis_sum,
        )
        yield _labelled(
            CounterMetricFamily,
            "output_written_rows",
            "Estimates and rejects.",
            "status",
            tally.statuses,
        )
        meaning = "Resets, expiries and runs of late rows."
        yield _labelled(
            CounterMetricFamily, "estimator_incidents", meaning, "kind", tally.incidents.totals
        )
        meaning = "Keys that are silent, stuck or shifted."
        yield _labelled(
            GaugeMetricFamily, "estimator_condition_keys", meaning, "condition", tally.conditions
        )
        yield _labelled(CounterMetricFamily, "estimator_events", "Events.", "event", tally.events)
        worst = GaugeMetricFamily(
            "streamest_estimator_key_incidents",
            "The same, for the few keys with the most.",
            labels=["kind", "key"],
        )
        for kind in tally.incidents.totals:
            for key, count in tally.incidents.worst(kind):
                worst.add_metric([kind, key], count)
        yield worst
        yield SummaryMetricFamily(
            "streamest_output_commit_seconds",
            "Time spent making output, state and position durable.",
            tally.commits,
            tally.commit_seconds,
        )
        yield CounterMetricFamily(
            "streamest_output_failed_attempts",
            "Times that an outage sent the job back to its last commit.",
            tally.rollbacks,
        )


def _labelled(
    kind: type[CounterMetricFamily | GaugeMetricFamily],
    name: str,
    meaning: str,
    label: str,
    values: dict[str, int],
) -> Metric:
    family = kind(f"streamest_{name}", meaning, labels=[label])
    for value, count in dict(values).items():  # a copy, since the run loop may be adding to it
        family.add_metric([value], count)
    return family


@contextlib.contextmanager
def served(tally: Tally, host: str, port: int) -> Iterator[None]:
    registry, shown = CollectorRegistry(), f"[{host}]" if ":" in host else host
    registry.register(_TallyCollector(tally))
    ProcessCollector(registry=registry)
    try:
        server, _ = start_wsgi_server(port, host, registry)
    except OSError as error:
        raise OSError(error.errno, error.strerror, f"--metrics {shown}:{port}") from error
    metrics = make_wsgi_app(registry)

    def app(environ: WSGIEnvironment, start_response: StartResponse) -> Any:
        if environ["PATH_INFO"] == "/metrics":
            return metrics(environ, start_response)
        status, text = "404 Not Found", "Ask for /metrics or /health."
        if environ["PATH_INFO"] == "/health":
            text = health(tally)
            status = "200 OK" if text in ("ok", "starting") else "503 Service Unavailable"
        start_response(status, [("Content-Type", "text/plain")])
        return [f"{text}\n".encode()]

    server.set_app(app)
    with server:
        log.info("Metrics are at http://%s:%d/metrics", shown, server.server_address[1])
        try:
            yield
        finally:
            server.shutdown()
