"""Interpreting text as a missing value, a number or a category."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

MISSING = frozenset({"", "na", "n/a", "nan", "nat", "null", "?", "#n/a", "#na", "<na>"})
MISSING_CODE = MISSING - {"na"}
# These may be categories, but not among numbers.
MISSING_NUMBER = MISSING | {"none", "missing", "n.a.", "-", "--", "–", "—", "."}
MISSING_NUMBER |= {"#div/0!", "#value!", "#num!", "#ref!"}

_SPACES_AND_MINUS = str.maketrans("\u00a0\u202f\u2009’−", "   '-")
_NUMBER = {
    mark: re.compile(
        rf"([+-]?)[$€£¥₹]? ?([+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group}' ]\d{{3}})+)(?:\{mark}\d*)?"
        rf"|\{mark}\d+)(?:[eE][+-]?\d+)?) ?([%$€£¥₹]?)",
        re.ASCII,
    )
    for mark, group in (".,", ",.")
}
_DIGIT_TRANSLATIONS = {".": str.maketrans("", "", ",' "), ",": str.maketrans(",", ".", ".' ")}
_WITH_UNIT = re.compile(r"(.*?[\d.]) ?((?:[^\W\d_]|°)(?:[^\W_]|[°/. ²³]){0,11})")
_FORMULA_GUARD = re.compile(r"^'+(?=[=+\-@])")
_BOOLEAN_PAIRS = (("true", "false"), ("1", "0"), ("yes", "no"), ("t", "f"), ("y", "n"))
DAY_SECONDS = 86_400


def parse_number(text: str, mark: str) -> float | None:
    """Return the value of `text` such as `-1.5e3`, `$1,200.50` or `45%`, for a decimal `mark`."""
    if text.startswith("(") and text.endswith(")"):  # a negative number in accounting format
        text = f"-{text[1:-1]}"
    match = _NUMBER[mark].fullmatch(text if text.isascii() else text.translate(_SPACES_AND_MINUS))
    if not match:
        return None
    sign, digits, unit = match.groups()
    value = float(digits.translate(_DIGIT_TRANSLATIONS[mark])) / (100 if unit == "%" else 1)
    return -value if sign == "-" else value


def is_number(text: str) -> bool:
    return parse_number(text, ".") is not None or parse_number(text, ",") is not None


def split_unit(text: str) -> tuple[str, str]:
    """Split `74 bhp` into `74` and `bhp`. Any other text is returned with an empty unit."""
    match = None if is_number(text) else _WITH_UNIT.fullmatch(normalize_text(text))
    return (match[1], match[2]) if match and is_number(match[1]) else (text, "")


def strip_formula_guard(text: str) -> str:
    """Remove the apostrophe that keeps a spreadsheet from evaluating a cell as a formula."""
    return _FORMULA_GUARD.sub("", text) if text.startswith("'") else text


def format_number(value: float) -> str:
    """Return the shortest text that parses to `value`."""
    return str(int(value)) if value.is_integer() and abs(value) < 2**53 else repr(value)


def format_cell(cell: object) -> str:
    return format_number(cell) if isinstance(cell, float) else str(cell)


def normalize_text(text: str) -> str:
    """Return `text` stripped, in Unicode NFC, and without non-breaking spaces."""
    return unicodedata.normalize("NFC", text.strip()).replace("\u00a0", " ")


def get_category_key(text: str) -> str:
    """Return a key that is equal for spellings such as `Red` and ` red`, or `1` and `1.0`."""
    key = normalize_text(text).lower()
    return key.partition(".")[0] if re.fullmatch(r"-?\d+\.0*", key) else key


def are_booleans(categories: Iterable[str]) -> bool:
    """Return True if `categories` are the two values of one spelling of true and false."""
    return set(map(get_category_key, categories)) in map(set, _BOOLEAN_PAIRS)


def find_aliases(categories: Sequence[str]) -> dict[str, int]:
    """Map other spellings to the index of the one category that they can mean.

    These are the spellings of booleans, codes without their leading zeros, and text without a
    formula guard.
    """
    keys = list(map(get_category_key, categories))
    matches: dict[str, set[int]] = {}
    for index, key in enumerate(keys):
        spellings = {re.sub(r"^0+(?=\d+$)", "", key), strip_formula_guard(key)}
        if len(keys) == 2 and are_booleans(keys):
            spellings.update(
                *(column for column in zip(*_BOOLEAN_PAIRS, strict=True) if key in column)
            )
        for spelling in spellings:
            matches.setdefault(spelling, set()).add(index)
    aliases = sorted(matches.keys() - keys)
    return {alias: min(matches[alias]) for alias in aliases if len(matches[alias]) == 1}


def hash_category(text: str, is_verbatim: bool = False) -> float:
    """Return a 48-bit number, which a float64 holds exactly. Case counts only if `is_verbatim`."""
    from hashlib import blake2b  # slow to import, and images never need it

    key = (normalize_text(text) if is_verbatim else get_category_key(text)).encode(
        errors="surrogatepass"
    )
    return float(int.from_bytes(blake2b(key, digest_size=6).digest()))


def get_marker_keys(configured: Iterable[str] | None, defaults: frozenset[str]) -> frozenset[str]:
    """Return the category keys of the missing-value markers, which include the empty cell."""
    return defaults if configured is None else frozenset({"", *map(get_category_key, configured)})


def get_numeric_markers(markers: Iterable[str] | None) -> list[float]:
    """Return the values of the missing-value markers that are numbers, such as -200 or -9,9."""
    parsed_values = (
        (parse_number(marker, "."), parse_number(marker, ",")) for marker in markers or ()
    )
    values = (comma if point is None else point for point, comma in parsed_values)
    return [value for value in values if value is not None]


def split_words(name: str) -> list[str]:
    """Split a column name such as `patientID`, `CustomerNo` or `subject#` into lower-case words."""
    return re.findall(r"[^\W\d_]+|#", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def format_list(names: Iterable[str], max_count: int = 8) -> str:
    """Return up to `max_count` of `names` on one line, for a message."""
    items = [" ".join(name[:40].split()) for name in names]
    suffix = f" and {len(items) - max_count:,} more" if len(items) > max_count else ""
    return re.sub(r"(?<=\d), column (?=\d)", ", ", ", ".join(items[:max_count])) + suffix


def get_natural_sort_key(name: str) -> str:
    """Return a key by which numbers within names sort by value: `a2` before `a10`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)
