"""Pydantic's validation errors, as one line that names the file and the key."""

from collections.abc import Iterator, Mapping
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from dbnrun.config.layers import ConvolutionSettings
from dbnrun.errors import ConfigError, format_suggestion


def convert_validation_error(
    error: ValidationError,
    model: type[BaseModel],
    prefix: list[str],
    locations: Mapping[str, str],
    source: str,
) -> ConfigError:
    """Describe the first error. Unknown keys come first, since they explain missing ones."""
    errors = sorted(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
    detail = errors[0]
    path, section_type = _get_key_path(model, detail["loc"])
    if len(location := detail["loc"]) > 4 and location[3] == ConvolutionSettings.__name__:
        key, problem = location[4], detail["msg"].removeprefix("Value error, ")
        return ConfigError(f"{locations.get('layers', source)}: layers: {key}: {problem}")
    if detail["type"] in ("extra_forbidden", "invalid_key"):
        path.append(str(detail["loc"][-1]))
        known = [*section_type.model_fields, *([] if prefix + path[:-1] else ["extends"])]
        problem = f"unknown key{format_suggestion(path[-1], known)}"
        if full_keys := [
            repr(".".join([*prefix, key])) for key in _find_full_keys(model, path[-1])
        ]:
            problem = f"unknown key; did you mean {' or '.join(full_keys)}?"
        if "." in path[-1]:
            problem = "unknown key; in a file, nest the parts of a dotted key under each other"
    elif detail["type"] == "missing":
        problem = "is required"
    elif detail["type"] == "value_error":
        problem = str(detail["ctx"]["error"])
    else:  # a value that may take several forms has one fault for each
        alternatives = [
            _describe_expected(f) for f in errors if _get_key_path(model, f["loc"])[0] == path
        ]
        problem = f"must be {' or '.join(dict.fromkeys(alternatives))}, not {detail['input']!r:.60}"
    path = prefix + path
    keys = [".".join(path[:length]) for length in range(len(path), 0, -1)]
    origin = next((locations[key] for key in keys if key in locations), source)
    return ConfigError(": ".join([origin, *keys[:1], problem]))


def _describe_expected(detail: Mapping[str, Any]) -> str:
    if detail["type"] in ("model_type", "dict_type"):
        return "a mapping of settings"
    if detail["type"] in ("too_short", "too_long"):
        bound, size = ("least", "min") if detail["type"] == "too_short" else ("most", "max")
        return f"a list of at {bound} {detail['ctx'][f'{size}_length']}"
    if detail["type"] == "string_unicode":
        return "text in UTF-8"
    if detail["type"].startswith("string_") and detail["type"] != "string_type":
        return f"a string that must {detail['msg'].removeprefix('String should ')}"
    return str(detail["msg"]).removeprefix("Input should be ").replace("a valid i", "an i")


def _get_key_path(
    model: type[BaseModel], location: tuple[int | str, ...]
) -> tuple[list[str], type[BaseModel]]:
    """Return the elements of an error's `location` that are settings, and their section's type."""
    path = []
    for part in map(str, location):
        if part not in model.model_fields:
            break
        path.append(part)
        if (section := _get_section(model, part)) is None:
            break
        model = section
    return path, model


def _get_section(model: type[BaseModel], key: str) -> type[BaseModel] | None:
    annotation = model.model_fields[key].annotation
    kinds = (annotation, *get_args(annotation))
    return next((k for k in kinds if isinstance(k, type) and issubclass(k, BaseModel)), None)


def _find_full_keys(model: type[BaseModel], name: str) -> Iterator[str]:
    """Yield the dotted keys of `model` that end in `name`."""
    for key in model.model_fields:
        if key == name:
            yield key
        elif section := _get_section(model, key):
            yield from (f"{key}.{rest}" for rest in _find_full_keys(section, name))
