"""Inserting one line into a file's bytes changes at most one record, or is refused."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hushfit.errors import InputError
from hushfit.io.table import read_table

FILES = {
    "plain": "name,city,age\nJosé,Köln,34\nAnna,Paris,51\nRenée,Köln,29\n".encode(),
    "quoted": b'a,text,b\n1,"x, y",2\n3,"two\nmore\nlines",4\n5,"say ""hi""",6\n',
    "titles and footers": b"Report,,,\nDate,2024-01-31,,\nid,a,b,c\n1,2,3,4\nTotal,2,3,4\nNote: a,,,\nSource: b\n",
    "decimal commas": b"a;b\n1,5;2\n3,5;4\n5,5;6\n",
    "tags": b"id,tags\n1,a;b\n2,c;d\n3,a;b\n",
    "tsv with plain quotes": b'text\tn\nfine\t1\ngood\t2\n5"\t3\n',
    "tsv with quoted cells": b'text\tn\n"two\nlines"\t1\ngood\t2\n',
    "all text": b"colour,size\nred,S\nblue,M\nred,M\nblue,S\n",
    "one column": b"age\n34\n51\n29\n",
    "row labels and trailing separators": b",a,b,\n0,1,2,\n1,3,4,\n",
    "gbk": "城市,人数\n北京,1\n上海,2\n".encode("gbk"),
    "gbk that is nearly utf-8": "sex,age\n女,31\n女,42\n男,50\n男,28\n".encode("gbk"),
    "cp1252 that is also gbk": "name,age\nMüller,31\nMöller,42\n".encode("cp1252"),
    "bom": "name,age\nJosé,31\nZoë,42\n".encode("utf-8-sig"),
}
CELLS = [
    *(b"", b"7", b"1,5", b"a;b", b"word", b"other", b"red", b"age", b"Total", b"Note: x", b"sep=;", b"\0"),
    *(b'"', b'"open', b'close"', b'"a,b"', b"\xff", b"\xef\xbb\xbf", b"\xff\xfe", b"\x1f", b"\x81"),
    *("é".encode(), "Zoë".encode("cp1252"), "中华人民共和国".encode("gbk")),
]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("lines") / "table.csv"

    def read(content):
        path.write_bytes(content)
        try:
            return read_table(path).cells
        except InputError:
            return None

    return read


def insert(content, line, place):
    lines = content.splitlines(keepends=True)
    return b"".join([*lines[:place], line + b"\n", *lines[place:]])


def assert_neighbours(before, after):
    assert after.columns == before.columns
    old, new = Counter(before.rows()), Counter(after.rows())
    assert (old - new).total() <= 1
    assert (new - old).total() <= 1


@pytest.mark.parametrize("name", FILES)
def test_awkward_lines_in_every_place(read, name):
    content = FILES[name]
    before = read(content)
    separator = next((mark for mark in (b"\t", b";", b",") if mark in content.splitlines()[0]), b",")
    width = max(line.count(separator) for line in content.splitlines()[:3]) + 1
    starts = [b"9", b"Total", b'"open', b'close"', b"\xff", "中华人民共和国".encode("gbk")]
    lines = [separator.join([start, *[b"77"] * (width - 1)]) for start in starts]
    lines += [separator.join([b"p", b"q", b"r", b"s"][:width]), b'"open', b"p;q", b"sep=;"]
    accepted = 0
    for line in lines:
        for place in range(content.count(b"\n") + 1):
            after = read(insert(content, line, place))
            if after is not None:
                assert_neighbours(before, after)
                accepted += 1
    assert accepted >= 2  # refusing everything would pass too


def test_one_more_total_does_not_turn_the_others_into_rows(read):
    tables = [read(b"knee,age\nPartial,60\n" + b"Total,70\n" * count) for count in (8, 9, 10)]
    assert [None if table is None else table.height for table in tables] == [1, None, 11]


any_line = st.builds(bytes.join, st.sampled_from([b",", b";", b"\t"]), st.lists(st.sampled_from(CELLS), max_size=4))
any_line |= st.binary(max_size=12).map(lambda line: line.translate(None, b"\r\n"))


@settings(max_examples=80)
@given(st.sampled_from(list(FILES)), st.lists(st.tuples(any_line, st.integers(0, 9)), min_size=1, max_size=4))
def test_any_lines_one_after_another(read, name, insertions):
    content = FILES[name]
    before = read(content)
    for line, place in insertions:
        longer = insert(content, line, place)
        if (after := read(longer)) is not None:
            assert_neighbours(before, after)
            content, before = longer, after
