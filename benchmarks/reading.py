"""Reading files: what an untidy log costs beside a clean one, and how soon a monster is refused."""

import gzip
import tempfile
import zipfile
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.measure import best_times, report
from benchmarks.processes import streamest, tracking_job
from streamest.pipeline.job.job import load_job
from streamest.pipeline.monitoring.tally import Tally
from streamest.pipeline.run.runner import run_job
from streamest_connectors.batch import Request, TimeSpec
from streamest_connectors.files.batches import FileBatches, InputOptions

ROWS = 1_000_000
REQUEST = Request(("x", "y"), "id", TimeSpec(("t",)))


def run() -> None:
    with tempfile.TemporaryDirectory() as name:
        speeds(Path(name))
        refusals(Path(name))


def write_logs(folder: Path) -> dict[str, Path]:
    random = np.random.default_rng(0)
    log = pl.DataFrame(
        {
            "id": pl.Series(random.integers(1000, size=ROWS)).cast(pl.String),
            "t": pl.Series(1_700_000_000_000 + 37 * np.arange(ROWS)).cast(pl.Datetime("ms")),
            "x": random.normal(0, 3, ROWS).round(3),
            "y": random.normal(0, 3, ROWS).round(3),
        }
    )
    lines = log.write_csv().splitlines(keepends=True)
    paths = {name: folder / f"{name}.csv" for name in ("clean", "semicolons", "1% bad lines")}
    paths["clean"].write_text("".join(lines))
    log.write_csv(paths["semicolons"], separator=";", decimal_comma=True)
    spoilers = ("7,2023-11-14T2\n", "7,never,1,2\n", "7,2023-11-14T22:13:20,ERR,2\n", '7,"a,1,2\n')
    for count, line in enumerate(range(50, ROWS, 100)):
        lines[line] = spoilers[count % len(spoilers)]
    paths["1% bad lines"].write_text("".join(lines))
    return paths


def read(path: Path) -> tuple[int, float]:
    with closing(FileBatches(InputOptions(str(path)))) as source:
        totals = [(batch.height, batch.numbers["x"].sum()) for batch in source.batches(REQUEST)]
    return sum(rows for rows, _ in totals), sum(total for _, total in totals)


def replay(path: Path) -> None:
    job = tracking_job(path.with_suffix(".toml"), path.name, "out.csv")
    run_job(load_job(job), Tally(), restart=True)


def speeds(folder: Path) -> None:
    paths = write_logs(folder)
    schema = {"id": pl.String, "t": pl.Datetime("ns"), "x": pl.Float64, "y": pl.Float64}
    polars = partial(pl.read_csv, paths["clean"], schema=schema)
    for name in "clean", "semicolons":
        np.testing.assert_allclose(read(paths[name]), (ROWS, polars()["x"].sum()))
    assert read(paths["1% bad lines"])[0] == ROWS * 99 // 100

    reads = best_times({name: partial(read, paths[name]) for name in paths} | {"polars": polars})
    runs = best_times({name: partial(replay, paths[name]) for name in paths}, repeats=3)
    report("Reading a clean CSV with keys and ISO times", reads["clean"] / ROWS * 1e6, "µs/row")
    report("  time against polars.read_csv, given the schema", reads["clean"] / reads["polars"])
    for name in "semicolons", "1% bad lines":
        report(f"With {name}: a job's time against clean", runs[name] / runs["clean"], at_most=2)
        report("  the reading alone", reads[name] / reads["clean"])


def refusals(folder: Path) -> None:
    header, row = b"id,t,x,y", b"a,1,2,3"
    deep = b'{"id":"a","t":1,"x":1,"y":' + b"[" * 10**6 + b"]" * 10**6 + b"}\n"
    monsters = {
        "A 1 GB line in a 1 MB gzip file": gzip.compress(b"%b\n%b\n" % (header, row))
        + gzip.compress(b"1" * 2**20) * 1024,
        "A million columns": header + b",c" * 10**6 + b"\n" + row + b",1" * 10**6 + b"\n",
        "JSON nested a million deep": deep * 10,
        "A billion empty lines above the header": gzip.compress(b"\n" * 2**20) * 1024,
    }
    job = tracking_job(folder / "monster.toml", "monster", "refused.csv")
    for case, content in monsters.items():
        (folder / "monster").write_bytes(content)
        report_refusal(case, job)
    with zipfile.ZipFile(folder / "monster", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book:
        book.writestr("xl/sharedStrings.xml", b" " * 2**27)
    report_refusal("A workbook with 128 MiB of text", job)
    (folder / "monster").write_bytes(b"%b\n%b\n" % (header, row))
    quantities = ["x", "y", *(f"q{number}" for number in range(50_000))]
    tracking_job(job, "monster", "refused.csv", f"quantities = {quantities}")
    report_refusal("100,000 states", job)


def report_refusal(case: str, job: Path) -> None:
    cost = streamest("run", job, "--restart", status=2)
    report(f"{case}: refused in", cost.seconds, "s", at_most=5, note=f"CPU {cost.cpu_seconds:.1f}")
    report("  peak memory", cost.peak_bytes / 1e6, "MB", at_most=500)
