"""The tracking job on Quix Streams: on_quix.py SERVERS INPUT OUTPUT ROWS.

It gets the easier task: at-least-once, with the filters in memory and never stored.
"""

import sys

from quixstreams import Application
from tracker import Tracker

servers, source, target, rows = sys.argv[1:]
app = Application(servers, consumer_group=target, auto_offset_reset="earliest", loglevel="ERROR")
step = Tracker().step
readings = app.dataframe(app.topic(source))
readings.apply(lambda row: step(row["id"], row["t"], row["x"], row["y"])).to_topic(
    app.topic(target)
)
app.run(count=int(rows), collect=False)
