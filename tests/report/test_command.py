"""`streamest report`, and its page in a real browser."""

import shutil
import sys
from pathlib import Path

import matplotlib.image
import polars as pl
import pytest
from playwright.sync_api import sync_playwright

from tests.pipeline.jobs import TRACKING, readings, refusal, streamest, write_job

CONFIGS = Path(__file__).parents[2] / "configs"
HOSTILE = '<img src=x onerror=alert(1)>$\\frac{$ 船"'
LEVEL = {"motion": "level", "drift": 0.1, "measure": {"x": 1.0}}


@pytest.fixture
def job(tmp_path):
    readings(100, keys=2).write_csv(tmp_path / "in.csv")
    return write_job(tmp_path)


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, timeout=120_000)
        yield browser.new_context(offline=True).new_page()
        browser.close()


def test_the_page_works_offline_and_keeps_users_text_as_text(tmp_path, page):
    key, column = f"key {HOSTILE}", f"x {HOSTILE}"
    log = readings(200, keys=2).with_columns(
        pl.col("id").replace("s1", HOSTILE),
        pl.when(pl.col("id") == "s1").then(9 * pl.col("y")).otherwise("y").alias("y"),
    )
    text = pl.DataFrame(
        {key: log["id"], "t": log["t"], column: log["x"], "y": log["y"]}
    ).write_csv()
    (tmp_path / "in.csv").write_text(text + "s0,<script>alert(2)</script>,1,2\n", "utf-8")
    measure = {column: {"of": "x + x_rate", "std": 3.0}, "y": 3.0}
    kalman = TRACKING | {"quantities": ["x", "y"], "measure": measure}
    streamest("report", write_job(tmp_path, "<b>job.toml", key=key, kalman=kalman))

    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    address = (tmp_path / "out.report.html").as_uri()
    page.goto(address, timeout=120_000)
    assert ([url for url in requests if not url.startswith("data:")], complaints) == ([address], [])
    widths = page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)")
    assert widths == [1600] * 5  # the map, NIS, autocorrelation and two keys
    assert page.locator("script, b").count() == 0
    assert page.inner_text("h1") == "<b>job.toml"
    assert page.inner_text("#rows").split("\n") == ["201", "200 ok, 1 rejected"]
    assert "<script>alert(2)</script>" in page.inner_text("main")
    assert "too sure of itself" in page.inner_text("#verdict")
    assert page.locator("tbody td:first-child").all_inner_texts() == [HOSTILE, "s0"]
    page.click("tbody a")
    assert page.inner_text(":target") == f"{key} {HOSTILE}"
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


@pytest.mark.parametrize("figure", ["tracks", "estimates", "nis", "autocorrelation"])
def test_one_figure_as_a_png(job, tmp_path, figure):
    streamest("report", job, "--figure", figure, "--key", "s1")
    pixels = matplotlib.image.imread(tmp_path / f"out.{figure}.png")
    assert (pixels[..., 2] - pixels[..., 0] > 0.4).sum() > 500  # the blue of the data


@pytest.mark.parametrize("name", ["nile", "pendulum"])
def test_an_example_job(tmp_path, name):
    streamest("report", CONFIGS / f"{name}.toml", "--output", tmp_path / "report.html")
    text = (tmp_path / "report.html").read_text("utf-8")
    assert (text.count("data:image/png"), "does not fit" in text) == (3, False)


def test_a_regression(job, tmp_path):
    write_job(tmp_path, kalman=None, rls={"target": "x", "features": ["y"]})
    streamest("report", job)
    assert "Readings and coefficients" in (tmp_path / "out.report.html").read_text("utf-8")


def test_the_wild_fix_among_the_ships_comes_first(tmp_path, shared_data):
    path = shared_data / "logs" / "ships.csv"
    fix = {"lat": "Latitude_degrees", "lon": "Longitude_degrees", "std": 8.0}
    modes = {"cruising": {"drift": 0.02}, "turning": {"drift": 0.4}}
    kalman = TRACKING | {"measure": {"gps": fix}, "modes": modes, "gate": 0.9999}
    streamest("report", write_job(tmp_path, input=path, key="MMSI", time="Time", kalman=kalman))
    ship = path.read_text().splitlines()[8208].split(",")[1]
    assert f'<a href="#key-0">{ship}</a>' in (tmp_path / "out.report.html").read_text("utf-8")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "rows",
    [
        "1,5,5",
        "1,,\n2,,",
        "1,5,5\n1,5,5\n1,5,5",
        "1,1e300,1\n2,-1e300,inf\n3,1,1\n4,2,1e-300",
        "2024-01-01,1,1\n2199-01-01,2,2\n2024-01-02,3,3",
        "2024-01-01 00:00:00,1,1",
    ],
)
def test_a_degenerate_log_is_still_drawn(tmp_path, rows):
    (tmp_path / "in.csv").write_text(f"t,x,y\n{rows}\n")
    streamest("report", write_job(tmp_path, key=None))
    assert (tmp_path / "out.report.html").read_text("utf-8").count("data:image/png") == 4


def test_it_neither_needs_nor_disturbs_a_run(job, tmp_path):
    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    streamest("report", job, "--figure", "nis")
    assert {path.name for path in files()} == {"in.csv", "job.toml", "out.nis.png"}
    streamest("run", job)
    before = files()
    streamest("report", job, "--figure", "nis")
    assert files() == before


@pytest.mark.parametrize("precious", ["in.csv", "job.toml"])
def test_the_input_and_the_job_are_never_replaced(job, tmp_path, precious):
    (tmp_path / "link.html").symlink_to(tmp_path / precious)
    assert "never replaced" in refusal(
        "report", job, "--output", tmp_path / "link.html", "--restart"
    )


def test_another_file_is_replaced_only_on_request(job, tmp_path):
    path = tmp_path / "photo.png"
    path.write_text("mine")
    assert "--restart" in refusal("report", job, "--output", path)
    assert path.read_text() == "mine"
    streamest("report", job, "--output", path, "--restart")
    assert path.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("settings", "arguments", "cause"),
    [
        ({}, ["--output", "report.pdf"], ".html for the page"),
        ({}, ["--key", "s11"], "Did you mean 's1'?"),
        ({"key": None}, ["--key", "s1"], "has no 'key'"),
        ({"kalman": LEVEL}, ["--figure", "tracks"], "need a position"),
        ({"input": "empty.csv"}, [], "nothing to draw"),
    ],
)
def test_a_refusal_names_its_cause(job, tmp_path, settings, arguments, cause):
    (tmp_path / "empty.csv").write_text("id,t,x,y\n")
    assert cause in refusal("report", write_job(tmp_path, **settings), *arguments)


def test_without_the_extra_a_message_says_how_to_install_it(job, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert 'pip install ".[plot]"' in refusal("report", job)
