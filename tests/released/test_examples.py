"""The example jobs of a release, and the examples in its docs, give what they gave then."""

import doctest

from tests.released.examples import ENVIRONMENT, run_config, run_on_log
from tests.released.samples import assert_same, stored, table


@stored("examples", "config-")
def test_an_example_job(sample):
    [job] = sample.glob("*.toml")
    assert_same(run_config(job), table(sample / "expected.csv"))


@stored("examples", "toml-")
def test_a_job_in_the_docs(sample, monkeypatch):
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    found = run_on_log(sample / "job.toml", sample / "log.csv")
    expected = table(sample / "expected.csv")
    if "hypot(east_rate" not in (sample / "job.toml").read_text():
        return assert_same(found, expected)
    # A badly linearised reading now counts for less, as the changelog says.
    assert found.schema == expected.schema and found["status"].equals(expected["status"])
    metres = {"lat": 111_000, "lon": 110_000, "east_rate": 1, "north_rate": 1}
    for name, unit in metres.items():
        assert (unit * (found[name] - expected[name]).abs() / expected[f"{name}_std"]).max() < 1


@stored("examples", "python-")
def test_the_python_of_a_page(sample, monkeypatch):
    monkeypatch.chdir(sample)
    failed, attempted = doctest.testfile("page.txt", module_relative=False, encoding="utf-8")
    assert attempted and not failed
