"""YAML in which `1e-3` is a number, a duplicate key is an error, and no code runs."""

import re
from pathlib import Path
from typing import Any

import yaml

from dbnrun.errors import ConfigError

MAX_BYTES = 256 * 1024
MAX_DEPTH = 20
MAX_VALUES = 20_000  # counted with aliases expanded

_TAG = "tag:yaml.org,2002:"
NAME_KEYS = ("data.sheet", *(f"data.{role}_column" for role in ("label", "group", "time", "split")))
_STRING_PREFIXES = (*(f"{key}." for key in NAME_KEYS), "data.ignore_columns.", "data.missing.")


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers = {
        first: [rule for rule in rules if rule[0].endswith(("null", "bool", "merge"))]
        for first, rules in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }
    depth = 0

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise _create_error(f"nested deeper than the limit of {MAX_DEPTH}", self.get_mark())
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


class _Dumper(yaml.SafeDumper):
    def represent_list(self, data: Any) -> yaml.SequenceNode:
        return self.represent_sequence(f"{_TAG}seq", data, flow_style=True)


for _class in (_Loader, _Dumper):
    for _kind, _pattern in (
        ("int", r"[-+]?\d[\d_]{0,40}$"),
        ("float", r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"),
    ):
        _class.add_implicit_resolver(_TAG + _kind, re.compile(_pattern), list("-+.0123456789"))
_Loader.add_constructor(f"{_TAG}int", lambda _, node: int(node.value.replace("_", "")))
_Dumper.add_representer(list, _Dumper.represent_list)


def _create_error(text: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=text, problem_mark=mark)


def parse_yaml(text: str, source: str, key: str = "") -> tuple[Any, dict[str, str]]:
    """Return the value of a YAML file or of the setting `key`, and each dotted key's location."""
    try:
        loader = _Loader(text)
        root = loader.get_single_node()
        if root is None:
            return None, {}
        locations = {
            name: f"{source}, line {line}" for name, line in _find_key_lines(root, key).items()
        }
        return loader.construct_document(root), locations
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark and not key else ""
        problem = str(error.problem).replace("character '\\t' that", "a tab (use spaces), which")
        raise ConfigError(f"{source}{line}: {problem}") from error
    except (yaml.YAMLError, ValueError, AttributeError, KeyError) as error:
        raise ConfigError(f"{source}: not valid YAML ({str(error).splitlines()[0]})") from error


def _keep_as_string(node: yaml.ScalarNode, key: str) -> None:
    """Keep a column name such as No, 12e456 or 007 as a string."""
    is_off = key.startswith(NAME_KEYS) and node.value.lower() == "false"
    if not (is_off or node.value in ("null", "") or re.fullmatch(r"-?(0|[1-9]\d*)", node.value)):
        node.tag = f"{_TAG}str"


def _find_key_lines(root: yaml.Node, setting: str) -> dict[str, int]:
    """Return each key's line. Rejects duplicate keys, and aliases that expand without bound."""
    lines: dict[str, int] = {}
    pending, visited = [(setting and f"{setting}.", root, 0)], 0
    while pending:
        prefix, node, depth = pending.pop()
        visited += 1
        if visited + len(pending) > MAX_VALUES or depth > MAX_DEPTH:
            limits = f"{MAX_VALUES:,} values or {MAX_DEPTH} levels"
            raise _create_error(f"expands past the limit of {limits}", node.start_mark)
        if isinstance(node, yaml.ScalarNode) and prefix.startswith(_STRING_PREFIXES):
            _keep_as_string(node, prefix)
        elif isinstance(node, yaml.SequenceNode):
            pending += [(f"{prefix}{i}.", item, depth + 1) for i, item in enumerate(node.value)]
        elif isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                if not isinstance(key, yaml.ScalarNode):
                    raise _create_error("a key must be a scalar", key.start_mark)
                if prefix in ("data.columns.", "finetune.class_weights."):
                    _keep_as_string(key, prefix)
                name = prefix + key.value
                if name in lines:
                    problem = f"{name}: duplicate key, also on line {lines[name]}"
                    raise _create_error(problem, key.start_mark)
                lines[name] = key.start_mark.line + 1
                pending.append((f"{name}.", value, depth + 1))
    return lines


def read_mapping(path: Path, source: str) -> tuple[dict[Any, Any], dict[str, str]]:
    """Return the mapping in the YAML file `path`, and each dotted key's location in `source`."""
    if not path.is_file():
        raise ConfigError(f"{source}: no such file")
    try:
        return _load_mapping(path, source)
    except ConfigError as error:
        if path.suffix.lower() in (".yaml", ".yml"):
            raise
        raise ConfigError(f"{error}{format_data_hint(path)}") from error


def _load_mapping(path: Path, source: str) -> tuple[dict[Any, Any], dict[str, str]]:
    if path.stat().st_size > MAX_BYTES:
        raise ConfigError(f"{source}: larger than the limit of {MAX_BYTES // 1024} KiB")
    try:
        value, locations = parse_yaml(path.read_text(encoding="utf-8-sig"), source)
    except UnicodeDecodeError as error:
        raise ConfigError(f"{source}: is not UTF-8 text") from error
    if not isinstance(value, dict):
        raise ConfigError(f"{source}: must be a YAML mapping of 'key: value' lines")
    return value, locations


def format_data_hint(path: Path) -> str:
    return f"; if it is data and not a config, write data.train={path}"


def dump_yaml(value: object) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)


def dump_inline(value: object) -> str:
    """Return `value` as it would be typed after KEY=."""
    return dump_yaml([value]).strip()[1:-1]
