"""The jobs, commands and links in the docs work. Their Python runs as doctests."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from streamest.pipeline.job.job import load_job

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8").lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", it).replace(" ", "-") for it in headings]


def test_every_model_builds():
    tables = [tomllib.loads(text) for page in PAGES for text in blocks(page, "toml")]
    jobs = [table for table in tables if {"kalman", "rls", "nonlinear"} & table.keys()]
    assert len(jobs) >= 8
    for job in jobs:
        assert load_job(job, with_places=False).prepare().model.states


def test_the_tutorial(tmp_path):
    page = ROOT / "docs" / "tutorial.md"
    (tmp_path / "configs").symlink_to(ROOT / "configs")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}

    def shell(script):
        return subprocess.check_output(["sh", "-ec", script], cwd=tmp_path, env=environment)

    first, *others = blocks(page, "sh")
    shell(first)
    made = tomllib.loads((tmp_path / "fleet.toml").read_text("utf-8"))
    shown = tomllib.loads(blocks(page, "toml")[0])
    assert made | {"input": shown["input"]} == shown
    assert shell("".join(others)).endswith((tmp_path / "fleet-estimates.csv").read_bytes())
