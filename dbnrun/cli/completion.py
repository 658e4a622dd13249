"""Shell completion of config names and setting keys."""

from collections.abc import Iterator
from typing import Any, get_args

import click
from click.shell_completion import CompletionItem


def complete_config(_: click.Context, __: click.Parameter, prefix: str) -> list[CompletionItem]:
    """Offer the bundled configs or, if none matches, files."""
    from dbnrun.config.bundled import list_bundled_configs

    names = [CompletionItem(name) for name in list_bundled_configs() if name.startswith(prefix)]
    return names or [CompletionItem(prefix, type="file")]


def complete_keys(_: click.Context, __: click.Parameter, prefix: str) -> list[CompletionItem]:
    from dbnrun.config.schema import Config

    return [
        CompletionItem(key) for key in dict.fromkeys(_iter_keys(Config)) if key.startswith(prefix)
    ]


def complete_arguments(
    context: click.Context, parameter: click.Parameter, prefix: str
) -> list[CompletionItem]:
    """Offer keys and, for the first argument, configs too."""
    keys = complete_keys(context, parameter, prefix)
    configs = complete_config(context, parameter, prefix)
    if not keys:
        return configs
    is_first = not context.params.get(parameter.name or "")
    return [*(item for item in configs if is_first and item.type != "file"), *keys]


def _iter_keys(annotation: Any, prefix: str = "") -> Iterator[str]:
    """Yield the dotted keys of the sections within the type `annotation`."""
    for name, field in getattr(annotation, "model_fields", {}).items():
        yield f"{prefix}{name}"
        if name != "layers":
            yield from _iter_keys(field.annotation, f"{prefix}{name}.")
    for argument in get_args(annotation):
        yield from _iter_keys(argument, prefix)
