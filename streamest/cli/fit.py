import click

from streamest.cli import options


@click.command("fit")
@options.job
@options.input
@click.option("--write", is_flag=True, help="Update the job file, keeping its comments.")
@click.option("--fix", metavar="NAME", multiple=True, help="Leave this number as it is.")
@click.option(
    "--rows", type=click.IntRange(1), default=100_000, show_default=True, help="How many to use."
)
def command(job: str, input: str | None, write: bool, fix: tuple[str, ...], rows: int) -> None:
    """Learn the noise levels from the input, and print the completed job."""
    from pathlib import Path

    from streamest.cli import console
    from streamest.pipeline.run.fit import fit_job, replace_text

    console.show_notices()
    fit, text = fit_job(Path(job), input, rows, fix)
    console.log.info("%s", fit.summary())
    if write:
        replace_text(Path(job), text)
        console.log.info("Updated %s. If it has run before, run it with --keep-state.", job)
    else:
        click.echo(text.encode(), nl=False)
