"""From a recipe and the command line's overrides to checked settings, through Hydra."""

import difflib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import hydra
import msgspec
import yaml
from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from asr.errors import UserError
from asr.pipeline.config import RecipeConfig
from asr.pipeline.overrides import apply_rules
from asr.settings import convert

_PACKAGE = Path(__file__).parents[1]
# The wheel carries both folders inside the package; a checkout has them beside it.
_ROOT = _PACKAGE if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent
CONF, RECIPES = _ROOT / "conf", _ROOT / "recipes"

_SPLITS = ("data.train", "data.dev", "data.test")
# Their values bypass Hydra's grammar, to which commas, `=`, brackets and accents mean something.
_PATHS = (
    "exp",
    "corpus",
    "downloads",
    "init",
    "trained",
    "lm.file",
    "rescore.text",
    "data.mirror",
    *_SPLITS,
)


def compose(recipe: str, overrides: Sequence[str], single_run: bool = False) -> list[RecipeConfig]:
    """One config, or one for each row where `experiment=` names a whole table."""
    for override in overrides:
        if "=" not in override:
            raise UserError(f"{override!r} is not a setting; write key=value")
    given = dict(override.split("=", 1) for override in overrides)
    table = CONF / "experiment" / given.get("experiment", "")
    if not given.get("experiment") or not table.is_dir():
        return [_compose_one(recipe, given, single_run)]
    rows = [f"{given['experiment']}/{path.stem}" for path in sorted(table.glob("*.yaml"))]
    if single_run or {"init", "trained", "name"} & given.keys():
        raise UserError(f"{given['experiment']} is a whole table; name a row, such as {rows[0]}")
    return [_compose_one(recipe, given | {"experiment": row}, False, True) for row in rows]


def _compose_one(
    recipe: str, given: dict[str, str], single_run: bool, in_table: bool = False
) -> RecipeConfig:
    path = _recipe_file(recipe)
    defaults = _defaults() | {"exp": f"exp/{path.parent.name}"}
    _check_keys(given, defaults)
    paths = {
        key: text for key, text in given.items() if key in _PATHS and not _is_syntax(key, text)
    }
    overrides = [f"{key}={text}" for key, text in given.items() if key not in paths]
    try:
        store = ConfigStore.instance()
        store.store("schema", defaults)
        store.store("chosen", OmegaConf.load(path), group="recipe", package="_global_")
        with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
            values: Any = OmegaConf.to_container(hydra.compose("config", overrides), resolve=True)
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError) as error:
        message = str(error).partition("Config search path")[0] or repr(error.__cause__)
        raise UserError(f"recipe {recipe}: {' '.join(message.split())}") from None
    for key, text in paths.items():
        group, _, name = key.rpartition(".")
        text = os.path.expanduser(text)  # noqa: PTH111 (a Path would mangle a URL)
        (values[group] if group else values)[name] = [text] if key in _SPLITS else text
    for split in ("train", "dev", "test"):
        convert(values["data"][split], list[str], f"recipe {recipe}: data.{split}")
    apply_rules(values, given, single_run, in_table)
    return convert(values, RecipeConfig, f"recipe {recipe}")


def _defaults() -> dict[str, Any]:
    fields = msgspec.structs.fields(RecipeConfig)
    return msgspec.json.decode(msgspec.json.encode({field.name: field.default for field in fields}))


def _is_syntax(key: str, text: str) -> bool:
    return text in ("null", "") or text[0] in "'\"" or (key in _SPLITS and text[0] == "[")


def _recipe_file(recipe: str) -> Path:
    """A shipped recipe by name, or any folder that holds a recipe.yaml."""
    for folder in [Path(recipe)] if "/" in recipe else [RECIPES / recipe, Path(recipe)]:
        if (folder / "recipe.yaml").is_file():
            return folder.resolve() / "recipe.yaml"
    names = ", ".join(sorted(path.parent.name for path in RECIPES.glob("*/recipe.yaml")))
    raise UserError(f"no recipe {recipe!r}; choose from {names}, or a folder with a recipe.yaml")


def _check_keys(given: dict[str, str], defaults: dict[str, Any]) -> None:
    known = [*_keys(defaults), "experiment"]
    for key in given:
        if key not in known:
            close = difflib.get_close_matches(key, known, 1)
            remedy = f"did you mean {close[0]}?" if close else "--show lists them all"
            raise UserError(f"there is no setting {key}; {remedy}")


def _keys(values: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for name, value in values.items():
        yield prefix + name
        if isinstance(value, dict):
            yield from _keys(value, f"{prefix}{name}.")
