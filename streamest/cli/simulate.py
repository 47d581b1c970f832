import click

from streamest.cli import options

_COUNT = click.IntRange(1)


@click.command("simulate", context_settings={"show_default": True})
@options.job
@click.option("--output", metavar="X", help="Write here, and not to the job's input.")
@click.option("--rows", type=_COUNT, default=1000, help="Rows in all.")
@click.option("--keys", type=_COUNT, help="Sensors, for a job with a key.  [default: 10]")
@click.option(
    "--step", type=click.FloatRange(1e-9, 1e9), default=1.0, help="Time between a key's rows."
)
@click.option(
    "--seed", type=click.IntRange(0), default=0, help="The same seed gives the same feed."
)
@click.option("--partitions", type=_COUNT, help="Partitions, should a topic have to be made.")
@options.speed
@options.restart
def command(
    job: str,
    output: str | None,
    rows: int,
    keys: int | None,
    step: float,
    seed: int,
    partitions: int | None,
    speed: float | None,
    restart: bool,
) -> None:
    """Write a feed with ground truth, drawn from a job's model."""
    from streamest.cli import console
    from streamest.pipeline.job.job import load_job
    from streamest.pipeline.run.simulate import draw_feed, write_feed

    console.show_notices()
    loaded = load_job(job)
    feed = draw_feed(loaded, rows=rows, keys=keys, step=step, seed=seed, speed=speed)
    place = write_feed(loaded, feed, output, restart=restart, partitions=partitions)
    console.log.info("Wrote %s rows to %s", f"{rows:,}", place)
