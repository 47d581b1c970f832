"""polars' threads do not survive a fork, and a child that waits for them hangs."""

import os

from streamest.errors import UserError

_first_user: int | None = None


def refuse_forked() -> None:
    """Call it before any work on frames."""
    global _first_user
    _first_user = _first_user or os.getpid()
    if _first_user != os.getpid():
        raise UserError(
            "This process was forked from one that had already estimated, so it would hang. "
            'Start it afresh, as with multiprocessing.get_context("spawn").Pool().'
        )
