"""The `streamest` command: one small module per subcommand.

Each module defines `command`, and imports the pipeline only inside it, so that help is instant.
"""

import atexit
import gc
import importlib
import os
import sys
from typing import Any

import click

from streamest.cli import logs
from streamest.errors import UserError

COMMANDS = ("init", "run", "smooth", "check", "report", "fit", "simulate", "state")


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
        logs.start()
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            # Whoever read our output has had enough. Python must not try to flush it again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(0)
        except OSError as error:
            place = f"{error.filename}: " if error.filename else ""
            logs.log.error("%s%s", place, error.strerror or error)
            ctx.exit(1)
        except (click.ClickException, click.Abort, click.exceptions.Exit):
            raise
        except Exception as error:
            if isinstance(error, UserError):
                for problem in str(error).splitlines():
                    logs.log.error("%s", problem)
                ctx.exit(2)
            if not logs.are_json():
                raise
            logs.log.exception("A fault in streamest stopped the job.")
            ctx.exit(1)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="streamest")
def main() -> None:
    """Turn noisy sensor streams into state estimates with honest uncertainty."""
    # Imports and messages make many objects and little garbage, so collecting seldom saves time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
