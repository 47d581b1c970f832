"""One odd row, or one burst of them, costs only itself."""

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from streamest import Bank, estimate
from streamest.pipeline.run import runner
from tests.pipeline.jobs import kill_after, streamest, write_job
from tests.pipeline.odd_rows import KINDS, MODELS, START, clean_feed, others, with_odd_rows


def run(folder, frame, **settings):
    frame.write_csv(folder / "in.csv")
    job = write_job(folder, **{"kalman": None, "keep": "odd"} | settings)
    summary = streamest("run", job, "--restart").stderr
    return pl.read_csv(folder / "out.csv", infer_schema_length=None), summary


def assert_as_without(found, expected):
    assert_frame_equal(others(found), others(expected), rel_tol=1e-9, check_dtypes=False)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("kind", KINDS)
def test_in_a_file(tmp_path, model, kind):
    clean = clean_feed(600)
    expected, _ = run(tmp_path, clean, **MODELS[model])
    frame = with_odd_rows(clean, kind, 300)
    found, summary = run(tmp_path, frame, **MODELS[model])
    assert_as_without(found, expected)
    assert f"{frame.height} rows" in summary


@settings(max_examples=60)
@given(
    st.sampled_from(list(MODELS)),
    st.sampled_from(list(KINDS)),
    st.integers(6, 240),  # once each key has two rows, and so a usual step
    st.lists(st.integers(1, 280), max_size=4).map(sorted),
    st.sampled_from([None, 500]),
)
def test_at_any_place_in_any_batches_and_across_stops(
    tmp_path_factory, model, kind, place, cuts, expire
):
    """Each piece is a run of its own, which resumes from what the last one stored."""
    folder, clean = tmp_path_factory.mktemp("odd"), clean_feed(240)
    frame = with_odd_rows(clean, kind, place)
    chosen = MODELS[model] | {"keep": "odd", "expire": expire, "check_start": False}
    job = write_job(folder, **{"kalman": None} | chosen)
    for cut in [*cuts, frame.height]:
        frame[:cut].write_csv(folder / "in.csv")
        streamest("run", job)
    found = pl.read_csv(folder / "out.csv", infer_schema_length=None)
    assert_as_without(found, estimate(clean, job).fill_nan(None))


def test_every_kind_at_once_across_a_kill(tmp_path):
    frame = clean = clean_feed(2000)
    for number, kind in enumerate(KINDS):
        frame = with_odd_rows(frame, kind, 1800 - 150 * number)
    frame.write_csv(tmp_path / "in.csv")
    job = write_job(tmp_path, keep="odd", **MODELS["kalman"])
    for _ in range(2):
        kill_after("write_position", job, commit=8)
    streamest("run", job)
    assert_as_without(pl.read_csv(tmp_path / "out.csv"), estimate(clean, job).fill_nan(None))


@pytest.mark.parametrize("kind", KINDS)
def test_in_a_loop(kind):
    clean, job = clean_feed(200), {"key": "id", "time": "t", "keep": "odd"} | MODELS["kalman"]
    bank = Bank(job)
    rows = [bank.learn_one(row) for row in with_odd_rows(clean, kind, 100).iter_rows(named=True)]
    found = pl.DataFrame([row for row in rows if not row["odd"]], infer_schema_length=None)
    assert_as_without(found, estimate(clean, job).fill_nan(None))


def test_a_long_backlog_is_all_late_and_is_named(tmp_path):
    clean = clean_feed(8000, keys=1)
    frame = pl.concat([clean[:7000], clean[2000:7000].with_columns(odd=True), clean[7000:]])
    found, summary = run(tmp_path, frame, **MODELS["rls"])
    assert found.filter("odd")["status"].unique().to_list() == ["late"]
    assert_as_without(found, run(tmp_path, clean, **MODELS["rls"])[0])
    assert "Runs of late rows: 1, in 's0' (1)" in summary


@pytest.mark.parametrize("model", MODELS)
def test_a_clock_that_restarts_costs_three_rows_unless_late_rows_are_dropped(tmp_path, model):
    time, restarts = pl.col("t") - START, (pl.col("id") == "s1") & (pl.col("t") >= START + 600)
    frame = clean_feed(900).with_columns(t=pl.when(restarts).then(time - 600).otherwise(time))
    found, summary = run(tmp_path, frame, **MODELS[model])
    assert 1 <= (found["status"] == "late").sum() <= 3
    assert "Resets: 1, in 's1' (1)" in summary
    if model == "rls":
        assert found.filter(status="reset")["y_coef_std"].item() < 0.05  # the fit is kept
    found, _ = run(tmp_path, frame, late="drop", **MODELS[model])
    assert found.filter(id="s1")["status"][200:].unique().to_list() == ["late"]


@pytest.mark.parametrize("block", [2**10, 2**22])
@pytest.mark.parametrize("shape", ["ahead", "behind", "sorted by key"])
def test_no_key_with_a_steady_feed_expires(tmp_path, monkeypatch, shape, block):
    monkeypatch.setattr(runner, "_MOST_BYTES_PER_BLOCK", block)
    frame = clean_feed(3000, keys=10).with_columns(t=START + 60 * (pl.col("t") - START))
    if shape == "sorted by key":
        frame = frame.sort((pl.col("t") - START) // 86_400, "id", "t")
    else:
        offset = (pl.col("id") == "s3") * (7200 if shape == "ahead" else -7200)
        frame = frame.with_columns(pl.col("t") + offset)
    expected, _ = run(tmp_path, frame, **MODELS["kalman"])
    found, summary = run(tmp_path, frame, expire="1h", **MODELS["kalman"])
    assert_as_without(found, expected)
    assert "Expiries" not in summary


def test_an_expiry_is_counted_and_named(tmp_path):
    away = (pl.col("id") == "s2") & (pl.col("t") - START).is_between(100, 700)
    _, summary = run(tmp_path, clean_feed(900).filter(~away), expire=60, **MODELS["kalman"])
    assert "Expiries: 1, in 's2' (1)" in summary


def test_a_reading_that_overflows_is_an_outlier(tmp_path):
    found, summary = run(tmp_path, with_odd_rows(clean_feed(300), "huge", 150), **MODELS["kalman"])
    assert found.filter("odd")["status"].to_list() == ["outlier"]
    assert "301 rows: 300 ok, 1 outlier" in summary
