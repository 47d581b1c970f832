import contextlib
import re
from pathlib import Path

import click

from streamest.cli import logs, options


def _address(_: object, __: object, text: str | None) -> tuple[str, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"(?:([\w.-]{1,253}|\[[0-9A-Fa-f:]+\]):)?(\d{1,5})", text, re.ASCII)
    if not match or int(match[2]) > 65535:
        raise click.BadParameter("expected a port such as 9100, or 0.0.0.0:9100 for all addresses.")
    return (match[1] or "127.0.0.1").strip("[]"), int(match[2])


@click.command("run")
@options.job
@options.input
@options.output
@options.restart
@click.option("--keep-state", is_flag=True, help="Go on after an edit, carrying the states over.")
@click.option(
    "--load",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Start a new job from the states that `state --export` wrote.",
)
@click.option("--until-end", is_flag=True, help="Stop at the current end of a live input.")
@options.speed
@options.quiet
@click.option(
    "--metrics",
    metavar="[HOST:]PORT",
    callback=_address,
    help="Serve /metrics and /health, on 127.0.0.1 unless a host is given.",
)
@click.option("--json-logs", is_flag=True, help="Write each notice and error as a JSON object.")
def command(
    job: str,
    input: str | None,
    output: str | None,
    restart: bool,
    keep_state: bool,
    load: Path | None,
    until_end: bool,
    speed: float | None,
    quiet: bool,
    metrics: tuple[str, int] | None,
    json_logs: bool,
) -> None:
    """Run a job, or resume it where it stopped."""
    logs.use_json(json_logs)
    if keep_state and (restart or load):
        raise click.UsageError("--keep-state goes with neither --restart nor --load.")
    from streamest.cli import console
    from streamest.pipeline.job.job import load_job
    from streamest.pipeline.run.runner import run_job

    loaded = load_job(job, input=input, output=output)
    with (
        console.watched(quiet, loaded.output.options.path == "-") as tally,
        console.stop_on_signal(tally) as stop,
        contextlib.ExitStack() as extras,
    ):
        if metrics:
            from streamest.pipeline.monitoring.metrics import served

            extras.enter_context(served(tally, *metrics))
        run_job(
            loaded,
            tally,
            restart=restart,
            keep_state=keep_state,
            load=load,
            until_end=until_end,
            speed=speed,
            stop=stop,
            detects=bool(metrics),
        )
    if stop.is_set():
        console.log.info("Stopped on request.")
