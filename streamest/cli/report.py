import importlib.util
from pathlib import Path

import click

from streamest.cli import options
from streamest.errors import UserError


@click.command("report")
@options.job
@options.input
@click.option(
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="An .html page, or a .png of one figure.  [default: beside the job's output]",
)
@click.option(
    "--figure",
    type=click.Choice(["tracks", "estimates", "nis", "autocorrelation"]),
    help="Draw only this, as a PNG.",
)
@click.option("--key", "keys", multiple=True, help="Draw this key, not the worst. May be repeated.")
@click.option("--rows", type=click.IntRange(1), help="Read only so many rows.")
@click.option("--restart", is_flag=True, help="Replace the file even if it is not a report.")
@options.quiet
def command(
    job: str,
    input: str | None,
    output: Path | None,
    figure: str | None,
    keys: tuple[str, ...],
    rows: int | None,
    restart: bool,
    quiet: bool,
) -> None:
    """Draw a job's estimates, and whether its model fits."""
    if not all(map(importlib.util.find_spec, ("jinja2", "matplotlib"))):
        raise UserError(
            'A report needs the plot extra. In streamest\'s checkout, run: pip install ".[plot]"'
        )
    from streamest.cli import console
    from streamest.pipeline.job.job import load_job
    from streamest.report.writing import default_path, write_report

    loaded = load_job(job, input=input)
    path = output or default_path(loaded, figure)
    with console.watched(quiet, data_on_stdout=False) as tally:
        write_report(loaded, path, tally, figure=figure, keys=keys, rows=rows, replace=restart)
    console.log.info("Wrote %s", path)
