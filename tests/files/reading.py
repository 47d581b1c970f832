"""Reads an input through a source, and gathers what came out."""

import json
from dataclasses import dataclass, field

from streamest_connectors.batch import Request, TimeSpec
from streamest_connectors.files.batches import FileBatches, InputOptions
from streamest_connectors.files.lines import BLOCK_BYTES

LOG = Request(("x", "y"), "key", TimeSpec(("time",)))
X = Request(("x",))


@dataclass
class Read:
    rows: list = field(default_factory=list)  # key, time and numbers, of which only those asked for
    copied: list = field(default_factory=list)
    rejects: list = field(default_factory=list)
    position: dict | None = None

    def add(self, batch):
        labels = [part.to_physical() for part in (batch.keys, batch.times) if part is not None]
        self.rows += zip(*labels, *batch.numbers.fill_nan(None), strict=True)
        self.copied += batch.copied.rows()
        self.rejects += batch.rejects
        self.position = json.loads(json.dumps(batch.position))
        return self

    @property
    def values(self):
        return [row[-1] for row in self.rows]

    @property
    def lines(self):
        return [reject.where["line"] for reject in self.rejects]


def source_of(path, block=BLOCK_BYTES, **options):
    return FileBatches(InputOptions(str(path), **options), block)


def read(path, request=LOG, position=None, block=BLOCK_BYTES, **options):
    source, result = source_of(path, block, **options), Read()
    try:
        for batch in source.batches(request, position, until_end=True):
            result.add(batch)
    finally:
        source.close()
    return result
