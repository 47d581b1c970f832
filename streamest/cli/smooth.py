import click

from streamest.cli import options


@click.command("smooth")
@options.job
@options.input
@options.output
@options.restart
@options.quiet
def command(job: str, input: str | None, output: str | None, restart: bool, quiet: bool) -> None:
    """Estimate each row from all the data, before and after it."""
    from streamest.cli import console
    from streamest.pipeline.job.job import load_job
    from streamest.pipeline.run.smooth import smooth_job

    loaded = load_job(job, input=input, output=output)
    with console.watched(quiet, loaded.output.options.path == "-") as tally:
        smooth_job(loaded, tally, restart=restart)
