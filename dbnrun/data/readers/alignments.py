"""Reading aligned sequences from FASTA, A2M and Stockholm files."""

import gzip
import io
import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dbnrun.arrays import Array
from dbnrun.data.dataset import Dataset, RowLocations, check_size
from dbnrun.data.schema import VERBATIM, Schema
from dbnrun.errors import DataError
from dbnrun.io import text

FASTA_SUFFIXES = (".fasta", ".fa", ".fas", ".faa", ".fna", ".afa", ".mfa")
_A2M_SUFFIXES, _STOCKHOLM_SUFFIXES = (".a2m", ".a3m"), (".sto", ".stk", ".stockholm")
PROTEIN, DNA, RNA = "-ACDEFGHIKLMNPQRSTVWY", "-ACGT", "-ACGU"
MIN_IDENTITY = 0.8  # the fraction of sites at which near-identical sequences agree
MAX_SITES = 10_000
_MIN_NUCLEOTIDE_FRACTION = 0.9  # of the residues
_MAX_FILE_BYTES = 2 * 2**30
_ANNOTATIONS = {"ss_pred", "ss_conf", "ss_dssp", "sa_dssp", "aa_dssp", "aa_pred"}  # of HH-suite
_INSERTIONS, _INVALID_CHARACTER = re.compile(r"[a-z.]+"), re.compile(r"[^A-Za-z.*?~-]")


class Record(NamedTuple):
    path: Path
    name: str
    sequence: str

    @property
    def location(self) -> str:
        return f"{self.path}, record {self.name[:60]}"


def _get_suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_alignment(path: Path) -> bool:
    suffixes = (*FASTA_SUFFIXES, *_A2M_SUFFIXES, *_STOCKHOLM_SUFFIXES)
    return path.is_file() and _get_suffix(path) in suffixes


def read_alignments(paths: Sequence[Path], reference: Schema | None) -> Dataset:
    """Read one categorical feature per site. A letter outside the alphabet, such as X, is missing.

    Without a `reference`, near-identical sequences share a group and a total weight of about 1.
    """
    source, notes = ", ".join(map(str, paths)), list[str]()
    if reference and not reference.alphabet:
        raise DataError(f"{source}: contains sequences, but the training data does not")
    by_file = [
        _remove_stop_codons(_remove_insertions(_parse_records(path), notes)) for path in paths
    ]
    records = [record for file_records in by_file for record in file_records]
    letters = _stack_sequences(records, reference)
    alphabet = reference.alphabet if reference else _infer_alphabet(letters)
    if alphabet != PROTEIN:
        letters[np.isin(letters, list(b"TU"))] = ord(alphabet[-1])
    hashes = np.full(256, np.nan)
    hashes[list(alphabet.encode())] = [text.hash_category(letter, True) for letter in alphabet]
    x, site_count = hashes[letters], letters.shape[1]
    if unknown_count := int(np.isnan(x).sum()):
        notes.append(f"{source}: {unknown_count:,} site(s) are unknown, such as X")
    sites = tuple(str(site) for site in range(1, site_count + 1))
    schema = reference or Schema((site_count,), sites, (VERBATIM,) * site_count, alphabet=alphabet)
    sources = [(str(path), len(group)) for path, group in zip(paths, by_file, strict=True)]
    locations = RowLocations(sources, records=[record.name for record in records])
    data = Dataset(source, x, schema, locations, notes=notes)
    return data if reference else weight_sequences(data)


def _parse_records(path: Path) -> list[Record]:
    from Bio import AlignIO  # slow to import
    from Bio.SeqIO.FastaIO import SimpleFastaParser

    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
        if len(content := file.read(_MAX_FILE_BYTES)) == _MAX_FILE_BYTES:
            raise DataError(f"{path}: is over the limit of {_MAX_FILE_BYTES // 2**30} GiB")
    handle = io.StringIO(content.lstrip().replace("\0", ""))  # MMseqs2 ends each block with NUL
    try:
        if handle.getvalue().startswith("# STOCKHOLM"):
            pairs = [(row.id, str(row.seq)) for row in AlignIO.read(handle, "stockholm")]
        else:
            pairs = list(SimpleFastaParser(handle))
    except ValueError as error:
        if "different lengths" in str(error):  # Biopython does not name the record
            _stack_sequences(_join_stockholm_lines(path, content), None)
        raise DataError(f"{path}: is not one valid alignment ({str(error)[:200]})") from error
    records = [
        Record(path, name, "".join(sequence.split()))
        for number, (title, sequence) in enumerate(pairs, 1)
        if (name := (title.split() or [str(number)])[0]) not in _ANNOTATIONS
    ]
    if not records:
        raise DataError(f"{path}: contains no record; in FASTA each starts with a line '>NAME'")
    return records


def _join_stockholm_lines(path: Path, content: str) -> list[Record]:
    sequences = defaultdict[str, str](str)
    for name, block in re.findall(r"^([^#\s]\S*) +(\S+)\s*$", content.expandtabs(), re.MULTILINE):
        sequences[name] += block
    return [Record(path, *pair) for pair in sequences.items()]


def _remove_stop_codons(records: list[Record]) -> list[Record]:
    """Drop each final *, unless it occupies a site of the alignment."""
    stripped = [record._replace(sequence=record.sequence.removesuffix("*")) for record in records]
    return stripped if len({len(record.sequence) for record in stripped}) == 1 else records


def _remove_insertions(records: list[Record], notes: list[str]) -> list[Record]:
    """Drop lower-case letters and dots if they mark insertions, as in A2M and Pfam's files.

    Elsewhere letter case has other uses, such as soft masking, and the sites stay.
    """
    path, sequences = records[0].path, [record.sequence for record in records]
    matches, lengths = [_INSERTIONS.sub("", s) for s in sequences], set(map(len, sequences))
    if len(lengths) == 1 and _get_suffix(path) not in _A2M_SUFFIXES:
        # Biopython has replaced the dots of Stockholm, where insertions fill whole columns.
        has_dots = _get_suffix(path) in _STOCKHOLM_SUFFIXES or any("." in s for s in sequences)
        matches = (
            _select_match_columns(sequences) if has_dots and matches != sequences else sequences
        )
    is_aligned = len(set(map(len, matches))) == 1 and any(m.strip("-.") for m in matches)
    if matches == sequences or not (is_aligned or _get_suffix(path) in _A2M_SUFFIXES):
        return records
    notes.append(
        f"{path}: dropped the lower-case insertions, which leaves {len(matches[0]):,} sites"
    )
    return [record._replace(sequence=m) for record, m in zip(records, matches, strict=True)]


def _select_match_columns(sequences: Sequence[str]) -> list[str]:
    """Drop the columns that have lower-case letters and no upper-case ones."""
    letters = np.array(sequences).view("U1").reshape(len(sequences), -1)
    is_insertion = np.char.islower(letters).any(axis=0) & ~np.char.isupper(letters).any(axis=0)
    return ["".join(row) for row in letters[:, ~is_insertion].tolist()]


def _stack_sequences(records: Sequence[Record], reference: Schema | None) -> Array:
    """Return the upper-case letters as uint8, shape (n_records, n_sites), with - for each gap."""
    lengths = Counter(len(record.sequence) for record in records)
    expected = reference.feature_count if reference else lengths.most_common(1)[0][0]
    for record in records:
        if invalid := _INVALID_CHARACTER.search(record.sequence):
            raise DataError(
                f"{record.location}, site {invalid.start() + 1}: {invalid[0]!r} is not a residue"
            )
        if len(record.sequence) != expected:
            others = "the training sequences have" if reference else "most others have"
            raise DataError(
                f"{record.location}: has {len(record.sequence):,} sites, but {others} "
                f"{expected:,}; align the sequences first"
            )
    if not 0 < expected <= MAX_SITES:
        raise DataError(
            f"{records[0].location}: has {expected:,} sites; the limits are 1 and {MAX_SITES:,}"
        )
    check_size(str(records[0].path), 8 * expected * len(records))
    content = "".join(record.sequence for record in records).upper()
    content = content.translate(str.maketrans(".~", "--"))
    return np.frombuffer(content.encode(), np.uint8).reshape(len(records), expected).copy()


def _infer_alphabet(letters: Array) -> str:
    counts = np.bincount(letters.ravel(), minlength=256)
    residue_count = letters.size - counts[list(b"-?")].sum()
    if counts[list(b"ACGTUN")].sum() < _MIN_NUCLEOTIDE_FRACTION * residue_count:
        return PROTEIN
    return RNA if counts[ord("U")] > counts[ord("T")] else DNA


def weight_sequences(data: Dataset) -> Dataset:
    """Give each sequence the weight 1 / its near-identical sequences, and their group."""
    from dbnrun.backend.numpy.sequence_identity import find_similar_rows

    hashes = np.sort([text.hash_category(letter, True) for letter in data.schema.alphabet])
    letters = np.searchsorted(hashes, data.x).astype(np.uint8)
    counts, clusters = find_similar_rows(letters, math.ceil(MIN_IDENTITY * letters.shape[1]))
    return replace(data, weights=1 / counts, groups=clusters.astype(float)).with_notes(
        f"{data.source}: {len(data):,} sequences of {letters.shape[1]:,} sites over "
        f"{data.schema.alphabet}; they count as {(1 / counts).sum():,.0f}, since those that are "
        f"{MIN_IDENTITY:.0%} identical share a weight"
    )
