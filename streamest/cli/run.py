import click

from streamest.cli import options


@click.command("run")
@options.job
@options.input
@options.output
@options.restart
@click.option("--until-end", is_flag=True, help="Stop at the current end of a live input.")
@options.speed
@options.quiet
def command(
    job: str,
    input: str | None,
    output: str | None,
    restart: bool,
    until_end: bool,
    speed: float | None,
    quiet: bool,
) -> None:
    """Run a job, or resume it where it stopped."""
    import gc

    from streamest.cli import console
    from streamest.pipeline.job import load_job
    from streamest.pipeline.run import run_job

    # Messages are many short-lived objects without cycles, which the collector need not walk.
    gc.set_threshold(200_000)
    loaded = load_job(job, input=input, output=output)
    with (
        console.watched(quiet, loaded.places.output.path == "-") as tally,
        console.stop_on_signal(tally) as stop,
    ):
        run_job(loaded, tally, restart=restart, until_end=until_end, speed=speed, stop=stop)
    if stop.is_set():
        console.log.info("Stopped on request.")
