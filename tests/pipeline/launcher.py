"""Runs streamest with small batches, a commit for each, and faults: launcher.py JSON ARGUMENTS.

"after", "commit", "signal": send itself the signal after that step of that commit.
    Without a signal, the step ends in an outage.
"pause": sleep so many seconds after every step, so that a kill can land anywhere.
"seconds_per_row": write this slowly, as over a poor link, in batches of the usual size.
"announce": say so on stderr once the first rows are written.
"file_limit": let no file grow past so many bytes.
"""

import functools
import json
import os
import resource
import signal
import sys
import time

from streamest.cli import main
from streamest.pipeline.run import banks, runner
from streamest_connectors.base import Outage

commits = 0


def with_faults(faults, name, step):
    def wrapped(*arguments):
        global commits
        step(*arguments)
        if name == "write" and not any(rows.table.height for rows in arguments[0]):
            return
        if faults.pop("announce", False):
            print("Writing", file=sys.stderr, flush=True)
        if name == "write":
            rows = sum(batch.table.height for batch in arguments[0])
            time.sleep(rows * faults.get("seconds_per_row", 0))
        time.sleep(faults.get("pause", 0))
        if name == faults.get("after") and commits + 1 >= faults["commit"]:
            del faults["after"]
            if "signal" not in faults:
                raise Outage("A test cut the connection")
            time.sleep(0.1)  # what has been handed to a Kafka client gets to the broker
            os.kill(os.getpid(), signal.Signals[faults["signal"]])
        commits += name == "publish"

    return wrapped


def faulty_sink(self, faults, open_sink, **options):
    sink = open_sink(self, **options)
    sink.commit_interval = 0
    for name in ("write", "write_state", "flush", "write_position", "publish"):
        setattr(sink, name, with_faults(faults, name, getattr(sink, name)))
    if limit := faults.get("file_limit"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    return sink


if __name__ == "__main__":
    runner.Runner.open_sink = functools.partialmethod(
        faulty_sink, json.loads(sys.argv[1]), runner.Runner.open_sink
    )
    runner._MOST_BYTES_PER_BLOCK = 4096
    if "seconds_per_row" not in sys.argv[1]:
        runner._MOST_ROWS_PER_POLL = 150
    banks._SMALL_LOG = 20  # so that the log of states is often written afresh
    banks._FLOATS_PER_PIECE = 100
    main(sys.argv[2:])
