"""A job that a release stopped half way resumes, and gives what the release went on to give."""

import polars as pl

from tests.released.samples import append_rest, assert_same, stored, streamest, table


@stored("checkpoints")
def test_it_resumes(sample, monkeypatch):
    folder = sample / "stopped"
    monkeypatch.chdir(folder)
    append_rest(sample, folder)
    for _ in range(2):  # the second run opens what the first has stored, and adds nothing
        streamest("run", "job.toml", "--until-end")
        [output, *rejects] = sorted(sample.glob("expected/out.*"))
        assert_same(table(folder / output.name), table(output))
        for path in rejects:
            places = ["line", "text"]
            assert_same(table(folder / path.name)[places], table(path)[places])
        assert len(list(folder.glob("*.rejects.jsonl"))) == len(rejects)


@stored("checkpoints")
def test_its_state_is_shown(sample):
    found = pl.read_csv(streamest("state", sample / "stopped/job.toml"))
    expected = table(sample / "expected/state.csv")
    first = expected.columns[0]
    assert_same(found[expected.columns].sort(first), expected.sort(first))
