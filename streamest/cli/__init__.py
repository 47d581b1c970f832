"""The `streamest` command: one small module per subcommand.

Each module defines `command`, and imports the pipeline only inside it, so that help is instant.
"""

import importlib
import os
import sys
from typing import Any

import click

from streamest.errors import UserError

COMMANDS = ("run", "smooth", "check", "simulate")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        """Turn each expected error into a message and an exit status."""
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            # Whoever read our output has had enough. Python must not try to flush it again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(0)
        except OSError as error:
            place = f"{error.filename}: " if error.filename else ""
            click.echo(f"Error: {place}{error.strerror or error}", err=True)
            ctx.exit(1)
        except ValueError as error:
            from streamest_connectors.batch import InputError

            if not isinstance(error, UserError | InputError):
                raise
            for problem in str(error).splitlines():
                click.echo(f"Error: {problem}", err=True)
            ctx.exit(2)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="streamest")
def main() -> None:
    """Turn noisy sensor streams into state estimates with honest uncertainty."""
