"""The settings under `data`."""

import math
import re
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from dbnrun.config.stages import Count, Fraction, Section, WarpSettings
from dbnrun.errors import ConfigError

MAX_GENERATED_PIXELS = 2 * 10**9
MAX_IMAGE_PIXELS = 1_000_000
FILE_KEYS = ("train", "validation", "test", "unlabelled")

Seed = Annotated[int, Field(ge=0, lt=2**64)]
Text = Annotated[str, Field(min_length=1, max_length=4096)]
Side = Annotated[int, Field(ge=1, le=1000)]
Length = Annotated[int, Field(ge=1, le=100)]
Probability = Annotated[float, Field(ge=0, le=1)]


class GeneratedSplit(Section):
    """One file of a generated set: fonts × alphabet × noise levels × copies."""

    fonts: Annotated[list[Text], Field(min_length=1, max_length=1000)]
    noise: Annotated[list[Probability], Field(min_length=1, max_length=1000)] = [0.0]
    copies: Count | list[Count] = 1
    count: Count | None = None

    @model_validator(mode="after")
    def _validate_copies(self) -> Self:
        if isinstance(self.copies, list) and len(self.copies) != len(self.noise):
            raise ValueError("copies must be one number, or one for each noise level")
        return self

    def get_copies_by_level(self) -> list[int]:
        return self.copies if isinstance(self.copies, list) else [self.copies] * len(self.noise)

    def count_images(self, alphabet: str) -> int:
        return self.count or len(self.fonts) * len(alphabet) * sum(self.get_copies_by_level())


class DistortSettings(WarpSettings):
    strokes: Annotated[int, Field(ge=0, le=100)] = 0


class GenerateSettings(Section):
    name: Annotated[str, Field(pattern=r"^\w[\w.-]{0,63}$")] = "letters"
    seed: Seed | None = None
    alphabet: Text = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
    size: Side = 29
    font_size: Side = 26
    placement: Literal["centred", "top-left"] = "centred"
    polarity: Literal["normal", "inverted"] = "normal"
    length: Length | Annotated[list[Length], Field(min_length=2, max_length=2)] | None = None
    distort: DistortSettings | None = None
    train: GeneratedSplit
    validation: GeneratedSplit
    test: GeneratedSplit | None = None

    def get_splits(self) -> dict[str, GeneratedSplit]:
        test = self.test or self.validation
        return {"train": self.train, "validation": self.validation, "test": test}

    def get_length_range(self) -> tuple[int, int]:
        """Return the fewest and the most characters in one image."""
        lengths = self.length if isinstance(self.length, list) else [self.length or 1]
        return min(lengths), max(lengths)

    def get_advance(self) -> int:
        """Return the pixels from one character to the next, at which wide letters overlap."""
        return max(1, round(0.65 * self.font_size))

    def get_image_shape(self) -> tuple[int, int]:
        return self.size, self.size + (self.get_length_range()[1] - 1) * self.get_advance()

    @model_validator(mode="after")
    def _validate_size(self) -> Self:
        if len(set(self.alphabet)) < len(self.alphabet):
            raise ValueError("alphabet contains duplicate characters")
        pixels = math.prod(self.get_image_shape()) * sum(
            split.count_images(self.alphabet) for split in self.get_splits().values()
        )
        if pixels > MAX_GENERATED_PIXELS:
            raise ValueError(f"{pixels:,} pixels in all; the limit is {MAX_GENERATED_PIXELS:,}")
        return self


class MnistSettings(Section):
    pixels: Literal["grey", "threshold", "stochastic"] = "grey"
    polarity: Literal["normal", "inverted"] = "normal"
    validation: Annotated[int, Field(ge=0, le=50_000)] = 0


Paths = Text | Annotated[list[Text], Field(min_length=1)]
Column = Text | int
ColumnKind = Literal["number", "category", "date", "date-dmy", "date-mdy", "time", "ignore"]


class DataSettings(Section):
    train: Paths | None = None
    validation: Paths | None = None
    test: Paths | None = None
    unlabelled: Paths | None = None
    generate: GenerateSettings | None = None
    mnist: MnistSettings | None = None
    label_column: Column | Annotated[list[Column], Field(min_length=1)] | Literal[False] | None = (
        None
    )
    label_pattern: Text | None = None
    ignore_columns: list[Column] = []
    columns: dict[Column, ColumnKind] = {}
    missing: list[str | int] | None = None
    group_column: Column | Literal[False] = "auto"
    time_column: Column | Literal[False] = "auto"
    split_column: Column | Literal[False] = "auto"
    sheet: Column | None = None
    encoding: Text | None = None
    exact_labels: bool = False
    image_shape: Annotated[list[Count], Field(min_length=2, max_length=2)] | None = None
    ramps: Annotated[int, Field(ge=0, le=100)] | Literal["auto"] = 0
    encoder: Text | None = None
    grey: bool = False
    eight_bit: bool = False
    repeats: Literal["auto", "copies", "chance"] = "auto"
    labels: Annotated[int, Field(ge=2)] | None = None
    split_seed: Seed | None = None
    validation_share: Fraction = 0.1
    test_share: Fraction = 0.0
    scaling: Literal["auto", "none", "range", "standard", "robust"] = "auto"

    def get_paths(self) -> dict[str, list[str]]:
        """Return the paths that are set, by their key."""
        paths = {key: path for key in FILE_KEYS if (path := getattr(self, key))}
        return {key: [path] if isinstance(path, str) else path for key, path in paths.items()}

    def get_label_columns(self) -> list[Column] | None:
        """Return the label columns, or None if they are to be inferred."""
        if self.label_column is None or isinstance(self.label_column, list):
            return self.label_column
        return [] if self.label_column is False else [self.label_column]

    def require_source(self) -> None:
        if not (self.train or self.unlabelled or self.generate or self.mnist):
            raise ConfigError("data.train: not set; add data.train=PATH to the command")

    @field_validator("label_pattern")
    @classmethod
    def _validate_label_pattern(cls, pattern: str | None) -> str | None:
        try:
            if pattern and not re.compile(pattern).groups:
                raise ValueError("needs a group in parentheses, such as ^([a-z]+)")
        except re.error as error:
            raise ValueError(f"is not a regular expression ({error})") from error
        return pattern

    @field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, name: str | None) -> str | None:
        try:
            "a".encode(name or "utf-8")
        except (LookupError, ValueError) as error:
            raise ValueError(f"'{name}' is not a text encoding, such as windows-1251") from error
        return name

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        if self.generate and self.mnist:
            raise ValueError("generate and mnist are mutually exclusive")
        if self.test and self.test_share:
            raise ValueError("test and test_share are mutually exclusive")
        if self.image_shape and self.image_shape[0] * self.image_shape[1] > MAX_IMAGE_PIXELS:
            raise ValueError(f"image_shape is over the limit of {MAX_IMAGE_PIXELS:,} pixels")
        return self
