"""Writes the stored checkpoint that guards the format: `python -m tests.pipeline.make_sample`.

If a released format or the layout of a state has changed, raise `FORMAT_VERSION` first.
"""

import shutil
from pathlib import Path

from tests.pipeline.jobs import readings, streamest, write_job

if __name__ == "__main__":
    folder = Path(__file__).with_name("sample")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    readings(12, keys=2).write_csv(folder / "in.csv")
    streamest("run", write_job(folder))
    (folder / "out.csv.checkpoint/lock").unlink(missing_ok=True)
    (folder / ".gitattributes").write_text("* -text\n")
