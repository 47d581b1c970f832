import re
from pathlib import Path
from typing import Any

import click

from streamest.errors import UserError

_MOTIONS = click.Choice(["level", "constant_velocity", "constant_acceleration", "vehicle"])
_POSITION_UNITS = click.Choice(
    ["degrees", "minutes", "1e-5", "1e-6", "1e-7", "semicircles", "radians"]
)


@click.command("init")
@click.argument("input", metavar="INPUT")
@click.option("--time", metavar="COLUMN", multiple=True, help="Once for each part of the time.")
@click.option("--no-time", is_flag=True, help="Take each row as one step.")
@click.option("--key", metavar="COLUMN", multiple=True, help="A column that names the sensor.")
@click.option("--no-key", is_flag=True, help="Take all rows as one sensor's.")
@click.option("--position", nargs=2, metavar="LAT LON", help="The columns of a position.")
@click.option("--position-unit", type=_POSITION_UNITS, help="How its numbers are written.")
@click.option("--measure", metavar="COLUMN", multiple=True, help="A column to filter.")
@click.option("--motion", type=_MOTIONS, help="How the readings move.")
@click.option("--target", metavar="COLUMN", help="Make a regression for this column.")
@click.option("--feature", "features", metavar="COLUMN", multiple=True, help="One of its features.")
@click.option("--time-unit", type=click.Choice(["s", "ms", "us", "ns"]), help="As in a job.")
@click.option("--time-format", metavar="PATTERN", help="As in a job.")
@click.option("--timezone", metavar="ZONE", help="As in a job.")
@click.option("--missing", metavar="VALUE", multiple=True, help="A value that means no reading.")
@click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark.")
@click.option("--encoding", metavar="NAME", help="Of a file that is not UTF-8.")
@click.option("--sheet", metavar="NAME", help="Of a workbook.")
@click.option("--columns", metavar="A,B,...", help="The names, for a file without a header.")
@click.option("--output", metavar="X", help="Where the job is to write.")
@click.option(
    "--rows", type=click.IntRange(10), default=30_000, show_default=True, help="How many to use."
)
def command(input: str, rows: int, no_time: bool, no_key: bool, **flags: Any) -> None:
    """Print a job for a log, with its columns guessed and its noise levels fitted.

    INPUT is a file, the address of a topic, or a .toml file that holds the beginning of a job:
    its input, and any login that this needs.
    """
    from streamest.cli import console
    from streamest.tuning.guessing.columns import Wishes
    from streamest_connectors.batch import TimeSpec

    if input == "-":
        raise click.UsageError("init needs a file or a topic. Save a sample of the feed first.")
    console.show_notices()
    columns = flags.pop("columns")
    options = {name: flags.pop(name) for name in ("missing", "decimal", "encoding", "sheet")}
    options |= {"path": input, "columns": columns and tuple(columns.split(","))}
    time = TimeSpec(*map(flags.pop, ("time", "time_unit", "time_format", "timezone")))
    flags |= {"time": None if no_time else time, "key": None if no_key else flags["key"]}
    try:
        job = _job_for({name: it for name, it in options.items() if it}, Wishes(**flags), rows)
    except UserError as error:
        # The readers speak of a job's keys, and here there is no job yet.
        message = re.sub(r"\binput\.(?=columns|decimal|missing|encoding|sheet)", "--", str(error))
        raise UserError(re.sub(r"\btime_(format|unit)( =)?", r"--time-\1", message)) from error
    click.echo(job.encode(), nl=False)


def _job_for(options: dict[str, Any], wishes: Any, rows: int) -> str:
    from streamest import jobfile
    from streamest.pipeline.job.endpoints import read_endpoints
    from streamest.tuning.init import job_for_file, job_for_input
    from streamest_connectors.files.options import InputOptions

    path, problems = options["path"], list[str]()
    if "://" in path:
        table, folder, heading = {"input": options}, Path(), ""
    elif path.endswith(".toml"):
        # That file may hold secrets, so nothing of it is repeated.
        table = jobfile.with_environment(jobfile.parse(jobfile.read_text(Path(path))), problems)
        options, folder = {}, Path(path).parent
        heading = f"# To go into {path!r}, with the keys above its first table.\n"
    else:
        return job_for_file(InputOptions(**options), wishes, rows)
    input = read_endpoints(table, folder, {}, problems).input
    if problems or input is None:
        raise UserError(*problems or [f"{path} has no input."])
    return heading + job_for_input(input, options, wishes, rows)
