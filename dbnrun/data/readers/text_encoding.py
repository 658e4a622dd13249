"""Choose the character encoding of a text table, or refuse it by line."""

import codecs
import re

from bs4.dammit import UnicodeDammit

from dbnrun.data.dataset import ReadOptions
from dbnrun.errors import DataError

# A UTF-8 sequence, or a whole word outside ASCII: neither occurs in Western European text.
_NOT_WINDOWS_1252 = re.compile(
    rb"[\xc2-\xdf][\xa1-\xbf]|\xc3[\x80-\x9f]|[\xe0-\xef][\x80-\xbf]{2}|[\x81\x8d\x8f\x90\x9d]"
    rb"|(?<![A-Za-z\xc0-\xff])[\xc0-\xff]{2,}(?![A-Za-z\xc0-\xff])"
)
_CONTROL_CHARACTER = re.compile("[\0-\x08\x0e-\x1f]")


def choose_encoding(source: str, content: bytes, options: ReadOptions) -> str:
    """Return the codec of `content`: `data.encoding`, or else Unicode or Windows-1252."""
    other = options.text_encoding or (
        options.reference_schema and options.reference_schema.text_encoding
    )
    candidates = [options.text_encoding or "utf-8", other or "windows-1252", "latin-1"]
    decoded = UnicodeDammit(content, user_encodings=candidates)
    text, encoding = decoded.unicode_markup or "", decoded.original_encoding
    if not encoding or len(_CONTROL_CHARACTER.findall(text[:4096])) > max(1, len(text[:4096]) / 50):
        raise DataError(
            f"{source}: unknown file format; expected a table (UTF-8 text, Excel, Parquet or "
            "ARFF), images, a zip, or an NPZ, NPY or IDX file; for other text, set data.encoding"
        )
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise DataError(
            f"{source}, line {line}: has a NUL byte; remove it, or set data.encoding=utf-16"
        )
    name, expected = (codecs.lookup(codec).name for codec in (encoding, candidates[0]))
    is_fallback = name == codecs.lookup(candidates[1]).name and not options.text_encoding
    is_plausible = is_fallback and (other or not _NOT_WINDOWS_1252.search(content))
    if not (name == expected or name.startswith("utf") or is_plausible):
        valid_prefix = content.decode(expected, "surrogateescape")
        line = re.split("[\udc80-\udcff]", valid_prefix, maxsplit=1)[0].count("\n") + 1
        raise DataError(
            f"{source}, line {line}: is not valid {expected.upper()}; correct that line, save the "
            "file as UTF-8, or name its encoding, as in data.encoding=windows-1251"
        )
    return encoding
