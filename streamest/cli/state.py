from pathlib import Path

import click

from streamest.cli import options


@click.command("state")
@options.job
@click.option("--input", metavar="X", help="The input that `run` was given, if not the job's.")
@click.option("--output", metavar="X", help="The output that `run` was given, if not the job's.")
@click.option("--key", "keys", metavar="KEY", multiple=True, help="Only this key. May be repeated.")
@click.option("--format", type=click.Choice(["csv", "jsonl"]), default="csv", show_default=True)
@click.option("--export", metavar="FILE", help="Write all states to this file, for `run --load`.")
@click.option("--reset", metavar="KEY", multiple=True, help="Forget this key of a stopped job.")
def command(
    job: str,
    input: str | None,
    output: str | None,
    keys: tuple[str, ...],
    format: str,
    export: str | None,
    reset: tuple[str, ...],
) -> None:
    """Print each key's committed estimate, even while the job runs."""
    if sum(map(bool, (keys, export, reset))) > 1:
        raise click.UsageError("Give only one of --key, --export and --reset.")
    from streamest.cli import console
    from streamest.pipeline.job.job import load_job
    from streamest.pipeline.monitoring.tally import counted
    from streamest.pipeline.run import stored
    from streamest.pipeline.sinks.encoding import encode_table

    console.show_notices()
    loaded = load_job(job, input=input, output=output)
    if export:
        count = stored.export_states(loaded, Path(export))
        console.log.info("Wrote the states of %s to %s", counted(count, "key"), export)
    elif reset:
        stored.reset_keys(loaded, reset)
        console.log.info("Forgot %s.", ", ".join(map(repr, reset)))
    else:
        table = stored.current_estimates(loaded, keys)
        click.echo(encode_table(table, format, first=True), nl=False)
