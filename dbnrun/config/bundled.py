"""The configs that ship with dbnrun."""

from importlib.resources import files
from pathlib import Path

from dbnrun.config.yaml_io import format_data_hint
from dbnrun.errors import ConfigError, format_suggestion


def list_bundled_configs() -> dict[str, Path]:
    """Return each config's file, by a name such as `paper/dbn`."""
    root = Path(str(files("dbnrun.configs")))
    paths = sorted(root.rglob("*.yaml"))
    return {path.relative_to(root).with_suffix("").as_posix(): path for path in paths}


def find_config(name: str, base_directory: Path = Path()) -> Path:
    """Return the YAML file `name`, relative to `base_directory`, or else the bundled config."""
    path = base_directory / Path(name).expanduser()
    bundled = list_bundled_configs()
    if path.is_file():
        return path
    if name.removesuffix(".yaml") in bundled:
        return bundled[name.removesuffix(".yaml")]
    if path.is_dir():
        raise ConfigError(f"{name}: is a directory{format_data_hint(path)}")
    hint = format_suggestion(name, bundled) or "; `dbnrun configs` lists the bundled ones"
    raise ConfigError(f"{name}: no such file or bundled config{hint}")
