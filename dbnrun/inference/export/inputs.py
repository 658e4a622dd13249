"""`Encoder.transform` as ONNX nodes, from the raw features to the first layer's inputs."""

import unicodedata
from collections.abc import Iterable
from functools import reduce, singledispatchmethod
from itertools import count

import numpy as np

from dbnrun.data.preprocessing.encoder import Encoder
from dbnrun.data.preprocessing.feature_encoders import (
    CyclicalEncoder,
    MissingIndicator,
    OneHotEncoder,
    PiecewiseLinearEncoder,
)
from dbnrun.data.preprocessing.scaling import MAX_SCALED_VALUE
from dbnrun.data.schema import NUMBER, VERBATIM
from dbnrun.inference.export.graph import Graph
from dbnrun.io import text
from dbnrun.nn.onnx import DOUBLE, FLOAT, INT64, STRING

_OUTPUT_NAMES = {"probabilities", "label", "value", "code"}


def list_input_names(encoder: Encoder) -> list[str]:
    """Return each column's name, with its index appended if that name is already used."""
    names: dict[str, None] = {}
    for feature in range(encoder.schema.feature_count):
        name = encoder.schema.get_feature_name(feature)
        names[f"{name}_{feature}" if name in names or name in _OUTPUT_NAMES else name] = None
    return list(names)


def _find_double_features(encoder: Encoder) -> set[int]:
    """Return the features that float32 would round by a noticeable part of their spread."""
    scaler = encoder.scaler
    magnitudes, scales = np.abs(scaler.offset), 1 / np.maximum(scaler.scale, 1e-300)
    magnitudes[scaler.asinh_features], scales[scaler.asinh_features] = (
        np.abs(scaler.asinh_centre),
        scaler.asinh_scale,
    )
    is_rounded = np.spacing(magnitudes.astype(np.float32)) > 1e-3 * scales
    features = {encoder.numeric_features[index] for index in np.flatnonzero(is_rounded).tolist()}
    for feature_encoder in encoder.feature_encoders:
        if isinstance(feature_encoder, PiecewiseLinearEncoder):
            knots = np.array(feature_encoder.knots)
            errors, steps = np.abs(knots.astype(np.float32) - knots), np.diff(knots)
            if (np.maximum(errors[1:], errors[:-1]) > 1e-3 * steps).any():
                features.add(feature_encoder.feature)
            elif not errors.any() and np.abs(knots).max() <= 2**24:
                features.discard(feature_encoder.feature)
    schema = encoder.schema
    return features | {
        feature for feature in encoder.numeric_features if schema.get_kind(feature) != NUMBER
    }


def _build_pattern(category: str, is_verbatim: bool) -> str:
    """Return an RE2 pattern for the spellings that `hash_category` maps to `category`."""

    def escape(characters: str) -> str:
        return "".join(c if c.isalnum() else rf"\x{{{ord(c):x}}}" for c in characters)

    key = text.normalize_text(category) if is_verbatim else text.get_category_key(category)
    pieces = []
    for character in key if is_verbatim else key.replace("i\u0307", "İ"):  # İ's lower case
        spellings = {character, unicodedata.normalize("NFD", character)}
        spellings |= {" ", "\u00a0"} if character == " " else set()
        pieces.append(
            f"(?:{'|'.join(map(escape, sorted(spellings)))})"
            if len(spellings) > 1
            else escape(character)
        )
    is_integer = not is_verbatim and key.lstrip("-").isdecimal()
    return "'*" * key.startswith(("=", "+", "-", "@")) + "".join(pieces) + r"(?:\.0*)?" * is_integer


class EncoderExporter:
    """A numeric table is one matrix input. Any other table has one input for each column."""

    def __init__(self, graph: Graph, encoder: Encoder) -> None:
        self._add, self._encoder, schema = graph.add_node, encoder, encoder.schema
        self._texts: dict[int, str] = {}
        double_features = _find_double_features(encoder)
        if schema.kinds:
            columns = []
            for feature, name in enumerate(list_input_names(encoder)):
                if feature not in encoder.numeric_features:
                    self._texts[feature] = self._add(
                        "Unsqueeze", graph.add_input(name, STRING), np.array([1])
                    )
                else:
                    value = graph.add_input(name, DOUBLE if feature in double_features else FLOAT)
                    columns.append(
                        self._add("Unsqueeze", self._add("Cast", value, to=DOUBLE), np.array([1]))
                    )
            self._numbers = self._add("Concat", *columns, axis=1) if columns else ""
        else:
            matrix = graph.add_input(
                "input", DOUBLE if double_features else FLOAT, schema.feature_count
            )
            self._numbers = self._add("Cast", matrix, to=DOUBLE)
        for marker in text.get_numeric_markers(schema.missing_markers) if self._numbers else ():
            for number in sorted({marker, float(np.float32(marker))}):
                is_marker = self._add("Equal", self._numbers, np.array(number))
                self._numbers = self._add("Where", is_marker, np.array(np.nan), self._numbers)

    def add_nodes(self) -> str:
        blocks = [self._add_scaler()] if self._encoder.numeric_features else []
        return self._add(
            "Concat",
            *blocks,
            *map(self._add_feature_encoder, self._encoder.feature_encoders),
            axis=1,
        )

    def _add_scaler(self) -> str:
        add, scaler, x = self._add, self._encoder.scaler, self._numbers
        if len(scaler.asinh_features):
            centre, scale = np.zeros_like(scaler.offset), np.zeros_like(scaler.offset)
            centre[scaler.asinh_features], scale[scaler.asinh_features] = (
                scaler.asinh_centre,
                scaler.asinh_scale,
            )
            ratio = add("Div", add("Sub", x, centre), np.where(scale, scale, 1))
            transformed = add("Cast", add("Asinh", add("Cast", ratio, to=FLOAT)), to=DOUBLE)
            x = add("Where", scale > 0, transformed, x)
        x = add("Cast", add("Mul", add("Sub", x, scaler.offset), scaler.scale), to=FLOAT)
        if self._encoder.schema.is_image:
            return x
        limit = np.array(np.inf if scaler.kind == "none" else MAX_SCALED_VALUE, np.float32)
        return add("Clip", self._replace_nan(x), np.negative(limit), limit)

    def _replace_nan(self, x: str) -> str:
        return self._add("Where", self._add("IsNaN", x), np.zeros(1, np.float32), x)

    def _select_number(self, feature: int) -> str:
        position = np.array([self._encoder.numeric_features.index(feature)])
        return self._add("Gather", self._numbers, position, axis=1)

    def _match_any(self, feature: int, categories: Iterable[str]) -> str:
        """Add a node that tests whether the feature's text is one of `categories`."""
        is_verbatim = self._encoder.schema.get_kind(feature) == VERBATIM
        alternatives = "|".join(sorted(_build_pattern(word, is_verbatim) for word in categories))
        spaces = r"[\s\pZ\x{0b}\x{1c}-\x{1f}\x{85}]*"
        pattern = f"{'' if is_verbatim else '(?i)'}{spaces}(?:{alternatives}){spaces}"
        return self._add("RegexFullMatch", self._texts[feature], pattern=pattern)

    @singledispatchmethod
    def _add_feature_encoder(self, feature_encoder: object) -> str:
        raise NotImplementedError(feature_encoder)

    @_add_feature_encoder.register
    def _(self, feature_encoder: PiecewiseLinearEncoder) -> str:
        add, knots = self._add, np.array(feature_encoder.knots)
        position = add(
            "Div",
            add("Sub", self._select_number(feature_encoder.feature), knots[:-1]),
            np.diff(knots),
        )
        x = add("Cast", position, to=FLOAT)
        clipped = add("Clip", x, np.array(0, np.float32), np.array(1, np.float32))
        return add("Where", add("IsNaN", x), np.array(feature_encoder.means, np.float32), clipped)

    @_add_feature_encoder.register
    def _(self, feature_encoder: OneHotEncoder) -> str:
        """ONNX has no case-insensitive lookup, so each bit of the index is a pattern."""
        add, numbers = self._add, np.arange(1, feature_encoder.output_count + 1)
        spellings, terms = (
            [*zip(feature_encoder.names, count()), *feature_encoder.aliases.items()],
            [],
        )
        for bit in 2 ** np.arange(feature_encoder.output_count.bit_length()):
            names = [name for name, index in spellings if (index + 1) & bit]
            terms.append(
                add(
                    "Mul",
                    add("Cast", self._match_any(feature_encoder.feature, names), to=INT64),
                    np.array(bit),
                )
            )
        number = reduce(lambda total, term: add("Add", total, term), terms)
        flags = add("Cast", add("Equal", number, numbers), to=FLOAT)
        is_unknown = add("Equal", number, np.array(0))
        return add("Where", is_unknown, np.array(feature_encoder.frequencies, np.float32), flags)

    @_add_feature_encoder.register
    def _(self, feature_encoder: CyclicalEncoder) -> str:
        add = self._add
        phase = add(
            "Mod",
            self._select_number(feature_encoder.feature),
            np.array(float(feature_encoder.period)),
            fmod=1,
        )
        angle = add(
            "Cast", add("Mul", phase, np.array(2 * np.pi / feature_encoder.period)), to=FLOAT
        )
        return self._replace_nan(add("Concat", add("Sin", angle), add("Cos", angle), axis=1))

    @_add_feature_encoder.register
    def _(self, feature_encoder: MissingIndicator) -> str:
        add, schema, flags = self._add, self._encoder.schema, []
        for feature in feature_encoder.features:
            if feature in self._texts:
                flags.append(self._match_any(feature, schema.get_missing_markers(feature)))
            else:
                flags.append(add("IsNaN", add("Cast", self._select_number(feature), to=FLOAT)))
        return add("Cast", add("Concat", *flags, axis=1), to=FLOAT)
