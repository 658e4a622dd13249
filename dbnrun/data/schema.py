"""The structure of one example, which every later file must match."""

import math
from dataclasses import dataclass
from typing import Any

from dbnrun.io import text

NUMBER, CATEGORY, TIME, DATE = "number", "category", "time", "date"
CODE = "code"  # a category among whose short codes NA is a value
VERBATIM = "verbatim"  # a declared category, in which case counts and only ? is missing
CATEGORICAL = (CATEGORY, CODE, VERBATIM)
FEATURE, LABEL, ROW_NUMBER, IGNORED, BLANK = "f", "l", "#", "-", "_"
FILE_STEM = r"^(.+?)(\.[A-Za-z]{3,4})?$"  # the default label pattern of transcription


def get_missing_markers(kind: str, configured: tuple[str, ...] | None) -> frozenset[str]:
    """Return the category keys that mean a missing value in a column of `kind`."""
    defaults = {CATEGORY: text.MISSING, CODE: text.MISSING_CODE, VERBATIM: frozenset({"", "?"})}
    return text.get_marker_keys(configured, defaults.get(kind, text.MISSING_NUMBER))


@dataclass(frozen=True)
class Schema:
    shape: tuple[int, ...]  # (features,), (height, width) or (height, width, channels)

    # Tables:
    columns: tuple[str, ...] | None = None  # the features' names, where there was a header
    kinds: tuple[str, ...] = ()  # of each feature; none means that all are numbers
    label_names: tuple[str, ...] = ()
    roles: str = ""  # of the file's columns in order, as FEATURE, LABEL...
    missing_markers: tuple[str, ...] | None = None  # the user's markers, replacing the defaults
    decimal_mark: str = ""  # where the training file showed it
    units: tuple[str, ...] = ()  # of each feature, such as kg; empty if none has one
    text_encoding: str = ""  # data.encoding, for later files that are not UTF-8
    sheet: str = ""  # data.sheet, for later workbooks that have it
    group_column: str = ""  # the columns that determined the split
    time_column: str = ""
    split_column: str = ""

    # Images:
    white_level: float = 255.0  # the value that white in an 8-bit file becomes; 0 if unknown
    is_high_bit_depth: bool = False  # files of more than 8 bits keep their own units
    label_pattern: str = ""  # takes the label from a file's name
    background: str = ""  # dark or light, where all the training images share a uniform one

    # Aligned sequences:
    alphabet: str = ""  # the gap, and then the residues

    # The features of images, from a pre-trained model:
    encoder_name: str = ""
    encoder_revision: str = ""

    @property
    def feature_count(self) -> int:
        return math.prod(self.shape)

    @property
    def is_image(self) -> bool:
        return len(self.shape) in (2, 3) and min(self.shape[:2]) > 1 and self.channel_count <= 4

    @property
    def channel_count(self) -> int:
        return self.shape[2] if len(self.shape) == 3 else 1

    @property
    def display_shape(self) -> tuple[int, ...] | None:
        """The shape in which an example can be shown or an image file read, if there is one."""
        return self.shape if self.is_image and self.channel_count in (1, 3) else None

    def get_kind(self, feature: int) -> str:
        return self.kinds[feature] if self.kinds else NUMBER

    def get_missing_markers(self, feature: int) -> frozenset[str]:
        return get_missing_markers(self.get_kind(feature), self.missing_markers)

    def get_key_columns(self) -> dict[str, Any]:
        return {
            name: getattr(self, name) for name in ("group_column", "time_column", "split_column")
        }

    def find_features(self, *kinds: str) -> list[int]:
        """Return the features of these `kinds`. DATE includes date-dmy and date-mdy."""
        all_kinds = self.kinds or (NUMBER,) * self.feature_count
        return [
            feature for feature, kind in enumerate(all_kinds) if kind.partition("-")[0] in kinds
        ]

    def get_feature_name(self, feature: int) -> str:
        """Return the name of `feature`, or else its position in the file from 0."""
        if self.columns and self.columns[feature]:
            return self.columns[feature]
        positions = self.find_positions(FEATURE)
        return f"column {positions[feature] if positions and not self.columns else feature}"

    def find_positions(self, role: str) -> list[int]:
        """Return the positions of the columns with `role`, from 0 and ignoring blank columns."""
        return [
            n for n, column_role in enumerate(self.roles.replace(BLANK, "")) if column_role == role
        ]
