"""A running job's tally over HTTP: /metrics for Prometheus, and /health."""

import contextlib
import logging
import socket
import threading
import time
from collections.abc import Iterator
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    Metric,
    SummaryMetricFamily,
)
from prometheus_client.exposition import choose_encoder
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
        rows = CounterMetricFamily(
            "streamest_output_written_rows", "Estimates and rejects.", labels=["status"]
        )
        for status, count in dict(tally.statuses).items():
            rows.add_metric([status], count)
        yield rows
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


class _Server(ThreadingHTTPServer):
    def __init__(self, host: str, port: int, tally: Tally) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.tally, self.registry = tally, CollectorRegistry()
        self.registry.register(_TallyCollector(tally))
        ProcessCollector(registry=self.registry)
        super().__init__((host, port), _Handler)

    def server_bind(self) -> None:
        TCPServer.server_bind(self)  # HTTPServer's own waits for a reverse DNS lookup

    def handle_error(self, *_: object) -> None:
        log.debug("A request for metrics failed.", exc_info=True)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    def do_GET(self) -> None:
        status, kind, path = HTTPStatus.OK, "text/plain", self.path.partition("?")[0]
        if path == "/metrics":
            encode, kind = choose_encoder(self.headers.get("Accept", ""))
            body = encode(self.server.registry)
        elif path == "/health":
            verdict = health(self.server.tally)
            status = status if verdict in ("ok", "starting") else HTTPStatus.SERVICE_UNAVAILABLE
            body = f"{verdict}\n".encode()
        else:
            status, body = HTTPStatus.NOT_FOUND, b"Ask for /metrics or /health.\n"
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """Requests are not worth a line on stderr."""


@contextlib.contextmanager
def served(tally: Tally, host: str, port: int) -> Iterator[None]:
    shown = f"[{host}]" if ":" in host else host
    try:
        server = _Server(host, port, tally)
    except OSError as error:
        raise OSError(error.errno, error.strerror, f"--metrics {shown}:{port}") from error
    with server:
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        log.info("Metrics are at http://%s:%d/metrics", shown, server.server_address[1])
        try:
            yield
        finally:
            server.shutdown()
