"""The usual readings as messages, and ways to run a job on them."""

import json

from polars.testing import assert_frame_equal

from tests.databases.stores import replay, running
from tests.pipeline.jobs import readings, wait_for

LEVEL = {"motion": "level", "drift": 1.0, "measure": {"value": 1.0}}


def feed(folder, topic, rows):
    """The messages of the rows that this leaves in in.csv."""
    (frame := readings(rows)).write_csv(folder / "in.csv")
    return [(f"{topic}/{row['id']}", json.dumps(row)) for row in frame.iter_rows(named=True)]


def subscribe(job):
    """Run it until the broker has its session."""
    with running(job) as tally:
        wait_for(lambda: tally.commits)


def run_until(job, condition):
    with running(job) as tally:
        wait_for(condition)
    return tally


def assert_like_a_replay(rows, folder):
    assert_frame_equal(rows, replay(folder)[0], check_exact=True, check_dtypes=False)
