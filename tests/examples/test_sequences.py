"""The k-mer example reads files as sequencers, editors and other systems write them."""

import bz2
import gzip
import lzma
import runpy
from pathlib import Path

import pytest

pytest.importorskip("xopen")

read_sequences = runpy.run_path(Path(__file__).parents[2] / "examples/sequences.py")[
    "read_sequences"
]

SEQUENCES = ["ACGTNACG", "", "TTGA"]
TEXTS = {
    "fasta": ">one, with a description\nACGTNACG\n>empty\n>three\nTTGA\n",
    "wrapped, soft-masked RNA": "; a comment\n>1\nacgu\nnACG\n\n>2\n\n>3\nUUGA",
    "numbered": ">1\n 1 acgt nacg\n>2\n>3\n 1 ttga\n",
    "fastq": "@1\nACGTNACG\n+\n@IIII+#;\n@2\n\n+\n\n@3\nTTGA\n+3\n#+@;\n",
    "wrapped fastq": "@1\nACGT\nNACG\n+\nIIII\n@III\n@2\n+\n@3\nTTGA\n+\n+III",
}
ENCODINGS = {
    "plain": str.encode,
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": lambda text: text.replace("\n", "\r").encode(),
    "bzip2": lambda text: bz2.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode()),
    "gzip": lambda text: gzip.compress(text.encode()),
    "bgzip": lambda text: b"".join(gzip.compress(part.encode()) for part in text.partition("T")),
}


def read(folder, content):
    (folder / "reads.gz").write_bytes(content)  # The name says nothing of the content.
    return list(read_sequences(folder / "reads.gz"))


@pytest.mark.parametrize("layout", TEXTS)
def test_every_spelling_gives_the_same_sequences(tmp_path, layout):
    for name, encode in ENCODINGS.items():
        assert read(tmp_path, encode(TEXTS[layout])) == SEQUENCES, name


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\n\n", "it holds no sequences"),
        (b"\nACGT\n", r"line 2 should start with > \(FASTA\) or @ \(FASTQ\): 'ACGT'"),
        (b">protein\nMKVLE\n", "line 2 has 'L', which is not a nucleotide code"),
        (b">a\nACGT>b\nACGT\n", "line 2 has '>'"),
        (b"@a\nACGT\n", "the record at line 1 has no [+] line"),
        (b"@a\nACGT\n+\nII", "the record at line 1 has 4 bases but 2 quality scores"),
        (b"@a\nAC\n+\nII\n>b\nAC\n", "line 5 should start a record with @"),
        (b"@a\nACGT\n+\nII\n@bcd\nAC\n+\nII\n", "4 bases but 2 quality scores: .* too short"),
        (b"@a\nACGT\n+\nII\n@b\nAC\n+\nII\n", "4 bases but 2 quality scores: .* too short"),
        (b"@a\nACGT\n+\n\n@bcde\nAC\n+\nII\n", "4 bases but 0 quality scores: .* too short"),
        (b"@a\nACGT\n+\n@IIII\n@b\nAC\n+\nII\n", "4 bases but 5 quality scores: .* too long"),
        (b"@a\nACGT\n+\nIIIII\n", "4 bases but 5 quality scores: .* too long"),
        (">a\nACGT\n".encode("utf-16"), "not UTF-8 text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, content)
