"""Appending to files in any state, and storing bodies that came compressed."""

import gzip
import zlib

import brotli
import pytest
import zstandard
from transport.canned import ASK, call, chat_stream, chat_whole

import labkit
from labkit.readers import formats
from labkit.readers.file import File
from labkit.readers.recording import encode

LINE = encode(call(chat_whole("one"), request=ASK))


@pytest.mark.parametrize(
    ("name", "content", "kept"),
    [
        ("run.jsonl", LINE + LINE[:50], ["one"]),
        ("run.jsonl", LINE.strip(), ["one"]),
        ("run.jsonl.gz", gzip.compress(LINE) + gzip.compress(LINE)[:90], ["one"]),
        ("run.jsonl.gz", gzip.compress(LINE) + gzip.compress(LINE)[:5], ["one"]),
        ("run.jsonl.gz", gzip.compress(LINE)[:20], []),
        ("run.jsonl.gz", gzip.compress(LINE.strip()), ["one"]),
    ],
    ids=["torn", "no newline", "gz torn", "gz torn header", "gz torn first", "gz no newline"],
)
def test_a_torn_last_line_costs_no_later_call(tmp_path, name, content, kept):
    (path := tmp_path / name).write_bytes(content)
    for text in ("two", "three"):
        labkit.Recorder(path).write(call(chat_whole(text)))
    assert path.read_bytes().startswith(content)
    assert [made.reply.text for made in labkit.load(path, warn=False)] == [*kept, "two", "three"]


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.jsonl", b"my notes"), ("a.gz", gzip.compress(b"my notes")), ("a.gz", LINE)],
    ids=["text", "gzipped text", "not gzipped"],
)
def test_another_kind_of_file_is_left_alone(tmp_path, name, content):
    (path := tmp_path / name).write_bytes(content)
    with pytest.raises(labkit.LabkitError, match="cannot append"):
        labkit.Recorder(path)
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    ("encoding", "packed"),
    [
        ("br", lambda a, b: [brotli.compress(a + b)]),
        ("zstd", lambda a, b: [zstandard.compress(a), zstandard.compress(b)]),
        ("gzip", lambda a, b: [gzip.compress(a), gzip.compress(b)]),
    ],
    ids=["br", "zstd frames", "gzip members"],
)
def test_a_compressed_body_is_stored_plain_with_its_times(tmp_path, encoding, packed):
    body = chat_stream("Hello")
    pieces = packed(body[:100], body[100:])
    made = call(body)
    made.body, made.headers = b"".join(pieces), {"content-encoding": encoding}
    made.chunks = tuple((len(piece), n + 1.0) for n, piece in enumerate(pieces))
    labkit.Recorder(tmp_path / "run.jsonl").write(made)
    (stored,) = labkit.load(tmp_path / "run.jsonl")
    assert (stored.body, stored.headers) == (body, {})
    in_two = ((100, 1.0), (len(body) - 100, 2.0))
    assert stored.chunks == (in_two if pieces[1:] else ((len(body), 1.0),))


def test_a_compressed_stream_that_turns_to_garbage_keeps_its_start(tmp_path):
    packer, made = zlib.compressobj(wbits=31), call(body := chat_stream("Hello"))
    start = packer.compress(body) + packer.flush(zlib.Z_SYNC_FLUSH)
    made.body, made.headers = start + b"\xff" * 9, {"content-encoding": "gzip"}
    made.chunks = ((len(start), 1.0), (9, 2.0))
    labkit.Recorder(tmp_path / "run.jsonl").write(made)
    assert [stored.body for stored in labkit.load(tmp_path / "run.jsonl")] == [body]


@pytest.mark.parametrize("before", [[], ["one"]])
def test_a_member_that_is_torn_at_any_byte_costs_no_later_call(tmp_path, before):
    path, member = tmp_path / "run.jsonl.gz", gzip.compress(LINE.replace(b"one", b"torn"), mtime=0)
    for size in range(len(member)):
        path.write_bytes(gzip.compress(LINE) * len(before) + member[:size])
        for text in ("two", "three"):
            labkit.Recorder(path).write(call(chat_whole(text)))
        texts = [made.reply.text for made in formats.read(File(path))]
        assert [text for text in texts if text != "torn"] == [*before, "two", "three"], size
