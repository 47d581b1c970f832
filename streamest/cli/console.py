"""What a command shows on stderr while it works, and how it is asked to stop."""

import contextlib
import functools
import logging
import signal
import sys
import threading
from collections.abc import Iterator

from streamest.cli import logs
from streamest.kernels.runtime.compiler import on_compile
from streamest.pipeline.monitoring.tally import Tally

log = logging.getLogger(__name__)


def show_notices(quiet: bool = False) -> None:
    for package in ("streamest", "streamest_connectors"):
        logging.getLogger(package).setLevel(logging.WARNING if quiet else logging.INFO)
    _announce_compiling()


@functools.cache  # one notice, however many commands a process runs
def _announce_compiling() -> None:
    on_compile(lambda: log.info("Compiling the estimator. This happens once, and takes seconds."))


@contextlib.contextmanager
def watched(quiet: bool, data_on_stdout: bool) -> Iterator[Tally]:
    """A tally that is shown as a progress bar on a terminal, and summed up at the end."""
    show_notices(quiet)
    tally = Tally()
    bar = sys.stderr.isatty() and not (
        quiet or logs.are_json() or (data_on_stdout and sys.stdout.isatty())
    )
    with _progress_bar(tally) if bar else contextlib.nullcontext():
        yield tally
    log.info("%s", "\n".join(tally.summary()), extra={"figures": tally.figures()})


def _progress_bar(tally: Tally) -> contextlib.AbstractContextManager[object]:
    from rich.console import Console
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table

    def draw() -> Table:
        share, line = tally.progress, Table.grid(padding=(0, 1))
        facts = [] if share is None else [f"{share:.0%}"]
        facts += [f"{tally.rows:,} rows", f"{tally.keys:,} keys"]
        facts += [] if tally.lag is None else [f"lag {tally.lag:,}"]
        line.add_row(ProgressBar(None if share is None else 1, share or 0, 30), ", ".join(facts))
        return line

    console = Console(stderr=True)
    return Live(console=console, get_renderable=draw, transient=True, redirect_stdout=False)


@contextlib.contextmanager
def stop_on_signal(tally: Tally) -> Iterator[threading.Event]:
    """The first Ctrl-C or SIGTERM sets the event. A second ends the process at once."""
    stop, signals = threading.Event(), (signal.SIGINT, signal.SIGTERM)

    def handle(*_: object) -> None:
        if tally.started is None:  # there is nothing to commit, and no loop to see the event
            raise SystemExit
        stop.set()
        for number in signals:
            signal.signal(number, signal.SIG_DFL)

    before = [signal.signal(number, handle) for number in signals]
    try:
        yield stop
    finally:
        for number, handler in zip(signals, before, strict=True):
            signal.signal(number, handler)
