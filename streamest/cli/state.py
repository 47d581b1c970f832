import click

from streamest.cli import options


@click.command("state")
@options.job
@click.option("--input", metavar="X", help="The input that `run` was given, if not the job's.")
@click.option("--output", metavar="X", help="The output that `run` was given, if not the job's.")
@click.option("--key", "keys", metavar="KEY", multiple=True, help="Only this key. May be repeated.")
@click.option("--format", type=click.Choice(["csv", "jsonl"]), default="csv", show_default=True)
def command(
    job: str, input: str | None, output: str | None, keys: tuple[str, ...], format: str
) -> None:
    """Print each key's committed estimate, even while the job runs."""
    from streamest.cli import console
    from streamest.pipeline.job.job import load_job
    from streamest.pipeline.run.stored import current_estimates
    from streamest.pipeline.sinks.encoding import encode_table

    console.show_notices()
    table = current_estimates(load_job(job, input=input, output=output), keys)
    click.echo(encode_table(table, format, first=True), nl=False)
