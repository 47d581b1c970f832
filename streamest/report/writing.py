"""Writes a job's report: the page, or one of its figures."""

from collections.abc import Sequence
from pathlib import Path

from streamest.errors import UserError
from streamest.pipeline.job.job import Job
from streamest.pipeline.job.protection import refuse_to_replace_input
from streamest.pipeline.monitoring.tally import Tally
from streamest.report import canvas
from streamest.report.figures import NO_POSITION, drawing
from streamest.report.findings import gather
from streamest.report.page import page_of
from streamest.report.subjects import Subjects

_MARKS = (f'"generator" content="{canvas.SIGNATURE}"', f"Software\0{canvas.SIGNATURE}")


def default_path(job: Job, figure: str | None) -> Path:
    """Beside the job's output if that is a file, and else beside the job."""
    beside = (*job.output.files[:1], job.path or Path("job"))[0]
    return beside.with_suffix(f".{figure}.png" if figure else ".report.html")


def write_report(
    job: Job,
    path: Path,
    tally: Tally,
    *,
    figure: str | None = None,
    keys: Sequence[str] = (),
    rows: int | None = None,
    replace: bool = False,
) -> None:
    """An earlier report is replaced, and any other file only with `replace`."""
    is_page = path.suffix.lower() in (".html", ".htm")
    if path.suffix.lower() != ".png" and (figure or not is_page):
        raise UserError(f"End the name {path} in .html for the page, or .png for one figure.")
    if figure == "tracks" and Subjects(job.prepare().model).plane is None:
        raise UserError(NO_POSITION)
    refuse_to_replace_input(job, [path])
    if path.exists() and not replace and not _is_report(path):
        raise UserError(f"{path} exists and is not a report. Replace it with --restart.")
    findings = gather(job, tally, keys, rows)
    content = page_of(findings) if is_page else canvas.png_of(drawing(findings, figure))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(256)
    return any(mark.encode() in start for mark in _MARKS)
