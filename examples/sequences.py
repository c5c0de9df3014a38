"""Reads the DNA or RNA in a FASTA or FASTQ file, plain or compressed, for kmers.py."""

import io
import re
from collections.abc import Iterator
from pathlib import Path

Lines = Iterator[tuple[int, str]]

_NOT_A_BASE = re.compile(r"[^ACGTURYSWKMBDHVNX*.\-]", re.IGNORECASE | re.ASCII)
_LAYOUT = re.compile(r"[\s\d]+")  # Sequences copied from GenBank are spaced and numbered.


def read_sequences(path: Path) -> Iterator[str]:
    """Each record's sequence, in upper case, with T for U. A `ValueError` names a bad line."""
    lines = _lines(path)
    first = _next_title(lines)
    if first is None:
        raise ValueError("it holds no sequences")
    number, line = first
    if line.startswith(">"):
        return _fasta(lines)
    if line.startswith("@"):
        return _fastq(first, lines)
    if "\ufffd" in line or "\0" in line:
        raise ValueError("it is not UTF-8 text, plain or compressed; unpack or convert it first")
    raise ValueError(f"line {number} should start with > (FASTA) or @ (FASTQ): {line[:30]!r}")


def _lines(path: Path) -> Lines:
    """The numbered lines that are not blank."""
    from xopen import xopen  # Here, so that kmers.py needs it only for a file.

    # Given a name, xopen would trust its suffix over the content.
    with xopen(io.BytesIO(path.read_bytes()), "rt", threads=0, errors="replace") as text:
        for number, line in enumerate(text, 1):
            # Files joined by `cat` keep a byte-order mark at each seam.
            if line := line.lstrip("\ufeff").rstrip("\x1a").strip():
                yield number, line


def _is_comment(line: str) -> bool:
    return line.startswith((";", "#"))


def _next_title(lines: Lines) -> tuple[int, str] | None:
    return next(((number, line) for number, line in lines if not _is_comment(line)), None)


def _bases(number: int, line: str) -> str:
    if _NOT_A_BASE.search(line) and (stray := _NOT_A_BASE.search(line := _LAYOUT.sub("", line))):
        raise ValueError(f"line {number} has {stray[0]!r}, which is not a nucleotide code")
    return line.upper().replace("U", "T")


def _fasta(lines: Lines) -> Iterator[str]:
    parts: list[str] = []
    for number, line in lines:
        if line.startswith(">"):
            yield "".join(parts)
            parts = []
        elif not _is_comment(line):
            parts.append(_bases(number, line))
    yield "".join(parts)


def _fastq(record: tuple[int, str] | None, lines: Lines) -> Iterator[str]:
    while record:
        start, title = record
        if not title.startswith("@"):
            raise ValueError(f"line {start} should start a record with @: {title[:30]!r}")
        sequence = ""
        for number, line in lines:
            if line.startswith("+"):
                break
            sequence += _bases(number, line)
        else:
            raise ValueError(f"the record at line {start} has no + line; is the file cut short?")
        # A quality line may begin with any of @ + ; #, so only its length tells where it ends.
        scores, before_title = 0, None
        while scores < len(sequence) and (quality := next(lines, None)):
            before_title = scores if quality[1].startswith("@") else before_title
            scores += len(quality[1])
        record = _next_title(lines)
        in_next_record = record and not record[1].startswith("@")
        if before_title is not None and (
            in_next_record or (before_title and scores > len(sequence))
        ):
            scores = before_title  # What followed was the next record.
        if scores != len(sequence):
            fault = "short" if scores < len(sequence) else "long"
            raise ValueError(
                f"the record at line {start} has {len(sequence)} bases but {scores} quality "
                f"scores: its quality line is too {fault}"
            )
        yield sequence
