"""Stores the samples of a release: `python -m tests.released.make CHECKOUT VERSION [KIND...]`.

CHECKOUT is a clone at the release's commit, and its code makes every sample. After a release:

1. Add a case to the `make_*.py` modules for each new setting, input or class that is stored.
2. Run this, which writes VERSION/KIND.tar.xz, and commit that folder. The tests find it.

Never remake or edit the samples of an earlier release. If a test of them fails, users' stored
state or programs would fail too. `tar -xf` unpacks an archive, with a folder for each sample.
"""

import contextlib
import importlib
import io
import os
import sys
import tarfile
import tempfile
from pathlib import Path

KINDS = ("checkpoints", "pickles", "examples", "topics", "spark")


def pack(folder, archive, private):
    """Without times or owners. `private` are the paths that no sample may hold."""
    with tarfile.open(archive, "w:xz") as tar:
        for path in sorted(it for it in folder.rglob("*") if it.is_file()):
            content = path.read_bytes()
            assert not any(os.fsencode(it) in content for it in private), f"{path} holds a path"
            member = tarfile.TarInfo(path.relative_to(folder).as_posix())
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))


def main(checkout, version, *kinds):
    checkout, target = Path(checkout).resolve(), Path(__file__).with_name(version)
    sys.path[:0] = [str(checkout), str(checkout / "connectors")]
    os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)
    assert Path(importlib.import_module("streamest").__file__).is_relative_to(checkout)
    target.mkdir(exist_ok=True)
    for kind in kinds or KINDS:
        maker = importlib.import_module(f"tests.released.make_{kind}")
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            folder = Path(scratch, kind)
            folder.mkdir()
            maker.make(folder, checkout)
            pack(folder, target / f"{kind}.tar.xz", (scratch, checkout, sys.prefix, target.parent))


if __name__ == "__main__":
    main(*sys.argv[1:])
