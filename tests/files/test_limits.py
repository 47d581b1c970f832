import gzip
import zipfile

import pytest

from streamest.errors import UserError
from streamest_connectors.codecs.decoder import MessageDecoder
from streamest_connectors.limits import MAX_COLUMNS, MAX_LINE_BYTES, MAX_WORKBOOK_TEXT_BYTES
from tests.files.reading import X, read


@pytest.mark.parametrize("block", [2**16, 2**21])
def test_the_longest_line(save, block):
    def log(length):
        return save(b"x,note\n1,a\n2," + b"a" * (length - 2) + b"\n3,a\n")

    assert read(log(MAX_LINE_BYTES), X, block=block).values == [1, 2, 3]
    with pytest.raises(UserError, match="line 3, is longer than the limit of 4 MiB"):
        read(log(MAX_LINE_BYTES + 1), X, block=block)


def test_a_gigabyte_line_in_a_small_gzip_file(save):
    path = save(gzip.compress(b"x\n1\n") + gzip.compress(b"1" * 2**20) * 1024)
    with pytest.raises(UserError, match="line 3, is longer than the limit"):
        read(path, X)


@pytest.mark.parametrize("delimiter", ", ")
def test_the_most_columns(save, delimiter):
    def log(columns):
        return save(
            f"title\nx{f'{delimiter}y' * (columns - 1)}\n1{f'{delimiter}2' * (columns - 1)}\n"
        )

    assert read(log(MAX_COLUMNS), X).values == [1]
    with pytest.raises(UserError, match="more columns than the limit of 10,000"):
        read(log(MAX_COLUMNS + 1), X)


def test_a_message_too_large_or_deep():
    batch = MessageDecoder(X).decode([b" " * MAX_LINE_BYTES + b"{}", b"[" * MAX_LINE_BYTES])
    assert ["limit" in reject.reason for reject in batch.rejects] == [True, True]


def test_a_workbook_that_unpacks_too_far(tmp_path):
    with zipfile.ZipFile(tmp_path / "log.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book:
        book.writestr("xl/sharedStrings.xml", b" " * (MAX_WORKBOOK_TEXT_BYTES + 1))
    with pytest.raises(UserError, match="more than the limit"):
        read(tmp_path / "log.xlsx", X)
