import re
from typing import Any

import click

from streamest.errors import UserError

_MOTIONS = click.Choice(["level", "constant_velocity", "constant_acceleration"])


@click.command("init")
@click.argument("file")
@click.option("--time", metavar="COLUMN", multiple=True, help="Twice for a date and a time.")
@click.option("--no-time", is_flag=True, help="Take each row as one step.")
@click.option("--key", metavar="COLUMN", default="", help="The column that names the sensor.")
@click.option("--no-key", is_flag=True, help="Take all rows as one sensor's.")
@click.option("--position", nargs=2, metavar="LAT LON", help="The columns of a position.")
@click.option("--measure", metavar="COLUMN", multiple=True, help="A column to filter.")
@click.option("--motion", type=_MOTIONS, help="How the readings move.")
@click.option("--target", metavar="COLUMN", help="Make a regression for this column.")
@click.option("--feature", "features", metavar="COLUMN", multiple=True, help="One of its features.")
@click.option("--time-unit", type=click.Choice(["s", "ms", "us", "ns"]), help="As in a job.")
@click.option("--time-format", metavar="PATTERN", help="As in a job.")
@click.option("--timezone", metavar="ZONE", help="As in a job.")
@click.option("--missing", metavar="VALUE", multiple=True, help="A value that means no reading.")
@click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark.")
@click.option("--columns", metavar="A,B,...", help="The names, for a file without a header.")
@click.option("--output", metavar="X", help="Where the job is to write.")
@click.option(
    "--rows", type=click.IntRange(10), default=30_000, show_default=True, help="How many to use."
)
def command(file: str, rows: int, no_time: bool, no_key: bool, **flags: Any) -> None:
    """Print a job for a log, with its columns guessed and its noise levels fitted."""
    from streamest.cli import console
    from streamest.tuning.init import Wishes, draft_job
    from streamest_connectors.batch import TimeSpec
    from streamest_connectors.files.options import InputOptions

    if file == "-" or "://" in file:
        raise click.UsageError("init needs a file. Save a sample of the feed first.")
    console.show_notices()
    columns = flags.pop("columns")
    input = InputOptions(
        file,
        missing=flags.pop("missing"),
        decimal=flags.pop("decimal"),
        columns=columns and tuple(columns.split(",")),
    )
    time = TimeSpec(*map(flags.pop, ("time", "time_unit", "time_format", "timezone")))
    flags |= {"time": None if no_time else time, "key": None if no_key else flags["key"]}
    try:
        click.echo(draft_job(input, Wishes(**flags), rows).encode(), nl=False)
    except UserError as error:
        # The readers speak of a job's keys, and here there is no job yet.
        message = re.sub(r"\binput\.(?=columns|decimal|missing)", "--", str(error))
        raise UserError(re.sub(r"\btime_(?=format|unit)", "--time-", message)) from error
