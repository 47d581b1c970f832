"""Arguments that several commands share."""

import click

job = click.argument("job")
input = click.option("--input", metavar="X", help='Read a file, a glob, "-" or kafka://host/topic.')
output = click.option("--output", metavar="X", help='Write a file, "-" or kafka://host/topic.')
restart = click.option(
    "--restart", is_flag=True, help="Start afresh, replacing an existing output."
)
speed = click.option(
    "--speed",
    type=click.FloatRange(0, min_open=True),
    metavar="FACTOR",
    help="Pace the rows by their times, at this multiple of real time.",
)
quiet = click.option("-q", "--quiet", is_flag=True, help="Print only warnings and errors.")
