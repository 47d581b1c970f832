import pickle
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamest import jobfile
from streamest.errors import UserError
from streamest.models import KINDS
from streamest.pipeline.job.job import Settings, load_job
from tests.pipeline.jobs import TRACKING, refusal, streamest, write_job

CONFIGS = Path(__file__).parents[2] / "configs"
TEXT = """\
# Noise in °C
input = "in.csv"
output = "out.csv"
time = "t"
key = "id"

[kalman]
motion = "level"
drift = 0.5
measure = { x = 3.0 }
"""


def problems(source):
    with pytest.raises(UserError) as caught:
        load_job(source)
    return str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_job_reads_the_same_however_it_is_saved(tmp_path, encoding, line_end):
    text = TEXT.replace('"id"', '"Gerät °"').replace("\n", line_end)
    (tmp_path / "job.toml").write_bytes(text.encode(encoding))
    job = load_job(tmp_path / "job.toml")
    assert job.input.options.path == str(tmp_path / "in.csv")
    assert (job.settings.key, job.model_table["drift"]) == ("Gerät °", 0.5)


def test_every_problem_is_listed_at_once(tmp_path):
    job = write_job(
        tmp_path,
        input={"path": "in.csv", "mising": [-200]},
        output="out.xyz",
        keey="id",
        detail="stdd",
        max_keys="many",
        kafka={"password": "${STREAMEST_UNSET}"},
        kalman=TRACKING | {"drfit": 1},
    )
    message = refusal("run", job)
    for expected in (
        "'input.mising'. Did you mean 'missing'?",
        "out.xyz",
        "'keey'. Did you mean 'key'?",
        "Did you mean 'std'?",
        "max_keys: Expected `int",
        "STREAMEST_UNSET is not set",
        "needs 'kafka.username'",
        "drfit'. Did you mean 'drift'?",
    ):
        assert expected in message
    assert all(line.startswith(f"Error: {job}: ") for line in message.splitlines())


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ('"in.csv"', r'"C:\Users\in.csv"', "single quotes"),
        ('"in.csv"', "in.csv", "needs quotes"),
        ('"in.csv"', "“in.csv”", "straight quotes"),
        ("0.5", "\u00a00.5", "no-break space"),
        ("\n", "\r", "line ends"),
        ("0.5", "0,5", "with a point"),
        ("0.5", ".5", "a zero before"),
        ("0.5", '0.5\ndetail = "std"', "'detail' belongs at the top"),
        ("[kalman]", "[kalmann]", "Did you mean 'kalman'?"),
        ('time = "t"', "expire = 5", "'expire' needs 'time'"),
        ('"in.csv"', '"s3://bucket/in.csv"', 'expected a file, "-" or'),
        ('"out.csv"', '{ path = "-", format = "parquet" }', "only be csv or jsonl"),
    ],
)
def test_common_slips_are_named(tmp_path, old, new, expected):
    (tmp_path / "job.toml").write_text(TEXT.replace(old, new), encoding="utf-8")
    assert expected in problems(tmp_path / "job.toml")


def test_a_matrix_of_the_wrong_shape_is_named(tmp_path):
    model = {"states": ["a", "b"], "measure": ["x"], "F": [[1]], "Q": [[1, 0], [0, 1]]}
    assert "F" in refusal("run", write_job(tmp_path, kalman=model | {"H": [[1, 0]], "R": [[1]]}))


def test_variables_are_text_and_never_toml(tmp_path, monkeypatch):
    monkeypatch.setenv("SENSOR", 'a"\nkey = "b')
    job = load_job(write_job(tmp_path, key="${SENSOR}", keep=["$${SENSOR}"]))
    assert (job.settings.key, job.settings.keep) == ('a"\nkey = "b', ["${SENSOR}"])


def test_a_password_shows_nowhere(tmp_path):
    assert "hunter2" not in problems(write_job(tmp_path, input="kafka://me:hunter2@127.0.0.1/t"))
    login = {"sasl": "PLAIN", "username": "me", "password": "hunter2"}
    job = load_job(write_job(tmp_path, kafka=login))
    assert "hunter2" not in f"{job} {job.prepare().identity()}"


def test_paths_on_the_command_line_start_from_the_current_folder(job, tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    streamest("run", job, "--input", "../in.csv", "--output", "here.jsonl")
    assert len((tmp_path / "elsewhere/here.jsonl").read_text().splitlines()) == 100


def test_a_job_survives_pickling(job):
    loaded = load_job(job)
    assert pickle.loads(pickle.dumps(loaded)).prepare().identity() == loaded.prepare().identity()


@pytest.mark.parametrize(
    "text",
    [
        "a = " + "[" * 100_000,
        "a = " + "[" * 50 + "]" * 50,
        "a" + ".a" * 400_000 + " = 1",
        "a = " + "9" * 100_000,
        "#" * 2**21,
    ],
    ids=["unclosed", "deep", "dotted", "digits", "large"],
)
def test_a_monstrous_job_is_refused(tmp_path, text):
    (tmp_path / "job.toml").write_text(text)
    assert any(word in problems(tmp_path / "job.toml") for word in ("nested", "1 MiB", "digits"))


def loads_or_is_refused(source):
    try:
        assert load_job(source).prepare().identity()["model"]
    except UserError as error:
        assert error.problems


words = st.sampled_from(["", "-", "t", "\0", "a.csv", "kafka://", "${", "~", "level", "path"])
values = st.recursive(
    words | st.text(max_size=5) | st.integers() | st.floats() | st.booleans() | st.dates(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=6,
)
keys = st.sampled_from([*Settings.__struct_fields__, "input", "output", "kafka", "kalman"])


@settings(max_examples=400)
@given(st.dictionaries(keys, values, max_size=3))
def test_no_settings_give_a_traceback(changes):
    loads_or_is_refused(jobfile.parse(TEXT) | changes)


@settings(max_examples=400)
@given(st.integers(0, len(TEXT)), st.integers(0, 4), st.binary(max_size=4))
def test_no_bytes_give_a_traceback(tmp_path_factory, place, dropped, added):
    path, clean = tmp_path_factory.getbasetemp() / "fuzzed.toml", TEXT.encode()
    path.write_bytes(clean[:place] + added + clean[place + dropped :])
    loads_or_is_refused(path)


@settings(max_examples=400)
@given(st.sampled_from(sorted(CONFIGS.glob("*.toml"))), st.data())
def test_no_change_to_an_example_job_gives_a_traceback(path, data):
    job = inner = jobfile.parse(path.read_text(encoding="utf-8"))
    key = next(kind for kind in KINDS if kind in job)
    while isinstance(inner[key], dict | list) and inner[key] and data.draw(st.integers(0, 3)):
        inner = inner[key]
        key = data.draw(
            st.sampled_from([*(inner if isinstance(inner, dict) else range(len(inner)))])
        )
    inner[key] = data.draw(values)
    loads_or_is_refused(job)
