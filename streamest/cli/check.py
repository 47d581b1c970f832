import click

from streamest.cli import options


@click.command("check")
@options.job
@options.input
@click.option(
    "--rows", type=click.IntRange(1), default=10_000, show_default=True, help="How many to try."
)
def command(job: str, input: str | None, rows: int) -> None:
    """List every problem in a job and its first rows, writing nothing."""
    from streamest.cli import console
    from streamest.pipeline.job.job import load_job
    from streamest.pipeline.run.check import check_job

    console.show_notices()
    for line in check_job(load_job(job, input=input), rows):
        click.echo(line)
