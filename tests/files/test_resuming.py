"""No block boundary, stop or growth of the input changes what is read."""

import csv
import gzip
import io

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamest.errors import UserError
from streamest_connectors.batch import Request, TimeSpec
from streamest_connectors.pacing import paced
from tests.files.reading import Read, X, read, source_of

NOTED = Request(("x",), "key", keep=("note",))
TIMED = Request(("x",), time=TimeSpec(("time",)))
START = b"key,x,note\na,0.5,\xc3\xa9\n" + b"a,0.5,b\n" * 30
PIECES = [
    b"a,1,b\n",
    b"a,2,",
    b'"',
    b'""',
    b",",
    b"\n",
    b"\r\n",
    b"\r",
    b"3",
    b" ",
    b"#",
    b"\xff",
    b"key,x,note\n",
]
MESS = st.lists(st.sampled_from(PIECES), max_size=25).map(lambda pieces: START + b"".join(pieces))


def outcome(result):
    return result.rows, result.copied, result.rejects


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("resuming") / "log.csv"


@given(
    rows=st.lists(
        st.tuples(st.floats(allow_nan=False), st.text('ab ,"\n#é', max_size=6)),
        min_size=1,
        max_size=8,
    ),
    block=st.integers(1, 60),
)
def test_what_the_csv_module_writes_reads_back(path, rows, block):
    text = io.StringIO()
    csv.writer(text).writerows([("key", "x", "note"), *(("k", *row) for row in rows)])
    path.write_bytes(text.getvalue().encode())
    result = read(path, NOTED, block=block)
    assert outcome(result) == (
        [("k", x) for x, _ in rows],
        [("k", note or None) for _, note in rows],
        [],
    )


@given(content=MESS, block=st.integers(1, 90), stop=st.integers(0, 12), packed=st.booleans())
def test_no_block_size_or_stop_changes_the_result(path, content, block, stop, packed):
    path.write_bytes(gzip.compress(content) if packed else content)
    source, result = source_of(path, block), Read()
    batches = [batch for batch in source.batches(NOTED) if not batch.provisional]
    for batch in batches[: max(1, len(batches) - stop)]:
        result.add(batch)
    for batch in source.batches(NOTED, result.position):
        result.add(batch)
    source.close()
    assert outcome(result) == outcome(read(path, NOTED))


@given(content=MESS, cuts=st.lists(st.integers(0, 40), max_size=3))
def test_a_file_may_grow_from_any_byte(path, content, cuts):
    result = Read()
    for cut in sorted(cuts, reverse=True):
        path.write_bytes(content[: max(len(START), len(content) - cut)])
        for batch in source_of(path).batches(NOTED, result.position):
            if not batch.provisional:
                result.add(batch)
    path.write_bytes(content)
    for batch in source_of(path).batches(NOTED, result.position):
        result.add(batch)
    assert outcome(result) == outcome(read(path, NOTED))


@given(
    content=st.binary(max_size=60)
    | st.lists(st.sampled_from([*PIECES, b"x", b";", b"\t", b"{", b"\0"]), max_size=20).map(
        b"".join
    )
)
def test_any_bytes_give_rows_or_a_message(path, content):
    path.write_bytes(content)
    try:
        result = read(path, X)
    except UserError as error:
        assert str(path) in str(error) or "input.decimal" in str(error)
    else:
        assert len(result.rows) + len(result.rejects) <= len(content.splitlines())


def test_a_last_line_without_an_end_is_read_again(save):
    path = save("n,x\n1,1\n2,2")
    *_, whole, last = source_of(path).batches(X)
    assert (last.provisional, last.numbers["x"][0], last.position) == (True, 2, whole.position)
    save("n,x\n1,1\n2,25\n")
    assert read(path, X, last.position).values == [25]


def test_what_was_settled_holds_for_appended_rows(save):
    first = read(save("time;x\n13/01/2024;1,5\n"), TIMED)
    path = save("time;x\n13/01/2024;1,5\n01/02/2024;1.234\n")
    assert read(path, TIMED, first.position).rows == [(1706745600 * 10**9, 1234)]


@pytest.mark.parametrize("content", ["x\n1\n", "x\n1\n9\n3\n", "x\n1\n9\n3\n4\n", ""])
def test_a_replaced_input_is_refused(save, content):
    position = read(save("x\n1\n2\n3\n"), X).position
    with pytest.raises(UserError, match=r"replaced.*--restart"):
        read(save(content), X, position)


def test_parquet_resumes_and_notices_a_replacement(tmp_path):
    path = tmp_path / "log.parquet"
    pl.DataFrame({"x": range(7)}).write_parquet(path, row_group_size=3)
    position = list(source_of(path, 64).batches(X))[1].position
    assert read(path, X, position).values == [2, 3, 4, 5, 6]
    pl.DataFrame({"x": range(1, 8)}).write_parquet(path, row_group_size=3)
    with pytest.raises(UserError, match="replaced"):
        read(path, X, position)


def test_a_glob_in_natural_order_with_each_file_its_own_way(save, tmp_path):
    save("time,x\n1,1\n2,2", "log1.csv")
    save("", "log2.csv")
    save(gzip.compress(b"x;time\n3;3\n"), "log9.csv.gz")
    save("4;4\n", "log10.csv")
    first = read(tmp_path / "log*", TIMED)
    assert first.values == [1, 2, 3, 4]
    save("time,x\n5,5\n", "log11.csv")
    assert read(tmp_path / "log*", TIMED, first.position).values == [5]
    save("time,x\n0,0\n", "log3.csv")
    with pytest.raises(UserError, match=r"log3\.csv is new or has changed"):
        read(tmp_path / "log*", TIMED, first.position)


def test_the_positions_in_a_glob_share_one_list_of_files(save, tmp_path):
    for number in range(30):
        save(f"x\n{number}\n", f"log{number}.csv")
    source = source_of(tmp_path / "log*")
    positions = [batch.position for batch in source.batches(X) if batch.height]
    source.close()
    assert source.progress() == 1, "progress is asked for by another thread, at any moment"
    assert len({id(position["done"]) for position in positions}) == 2
    assert read(tmp_path / "log*", X, positions[26]).values == [27, 28, 29]


@pytest.mark.parametrize(("saved_as", "found"), [("cp1252", "cp1252"), ("utf-16", "utf_16")])
def test_a_position_that_holds_a_detected_encoding_resumes(save, saved_as, found):
    request = Request(("T °C",))
    position = read(save("n,T °C\n1,1\n".encode(saved_as)), request, encoding=found).position
    path = save("n,T °C\n1,1\n2,2\n".encode(saved_as))
    assert source_of(path).columns(["T °C"]) == ["T °C"]
    assert read(path, request, position).values == [2]


def test_files_numbered_backwards_in_time_name_sort(save, tmp_path):
    save("time,x\n2024-01-02,2\n", "log.1")
    save("time,x\n2024-01-01,1\n", "log.2")
    with pytest.raises(UserError, match=r"before it in time.*input\.sort"):
        read(tmp_path / "log.*", TIMED)
    assert read(tmp_path / "log.*", TIMED, sort=True).values == [1, 2]


class Clock:
    now = 0.0

    def sleep(self, seconds):
        self.now += seconds


@pytest.mark.parametrize("sort", [False, True])
def test_a_paced_replay_keeps_time_and_resumes_from_any_piece(save, sort):
    path, clock = save("time,x\n10,1\n12,2\nbad,0\n12,3\n20,4\n"), Clock()
    result, stops, arrivals = Read(), [], []
    for piece in paced(
        source_of(path, sort=sort).batches(TIMED), 4, lambda: clock.now, clock.sleep
    ):
        result.add(piece)
        stops.append((result.position, len(result.rows), len(result.rejects)))
        arrivals += [clock.now] * piece.height
    assert arrivals == pytest.approx([0, 0.5, 0.5, 2.5])
    for position, rows, rejects in stops:
        rest = read(path, TIMED, position, block=6, sort=sort)
        assert (rest.rows, rest.rejects) == (result.rows[rows:], result.rejects[rejects:])
