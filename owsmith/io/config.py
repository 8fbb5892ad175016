"""Load recipes from TOML files."""

import os
import tomllib
from typing import Any

from owsmith.io import storage
from owsmith.schemas.errors import UserError
from owsmith.schemas.recipe import BUILT_IN_RECIPES, Recipe, merge_tables, read_built_in, validate_recipe


def read_toml(path: str | os.PathLike[str], advice: str = "give a TOML file", kind: str = "recipe") -> dict[str, Any]:
    """Parse a TOML file without validating it. If it cannot be opened, the error message ends with `advice`."""
    try:
        return tomllib.loads(storage.read_bytes(storage.absolute(path)).decode("utf-8-sig"))
    except FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError:
        raise UserError(f"There is no {kind} {path}: {advice}.") from None
    except ValueError as error:
        raise UserError(f"The {kind} {path} is not valid TOML in UTF-8: {error}.") from None


def load_recipe(recipe: str | os.PathLike[str] | Recipe = "default") -> Recipe:
    """Load and validate a recipe.

    Args:
        recipe: The name of a built-in recipe, the path of a TOML file, or a `Recipe`, which is returned as it is.
            A file overrides the built-in recipe that its `base` key names, or else `default`.

    Returns:
        The recipe, with every setting filled in.

    Raises:
        UserError: The file is missing or is not TOML, or a setting is unknown or invalid.
    """
    if isinstance(recipe, Recipe):
        return recipe
    if recipe in BUILT_IN_RECIPES:
        return validate_recipe(read_built_in(str(recipe)), "The recipe")
    tables = read_toml(recipe, f"give a TOML file, or one of {', '.join(BUILT_IN_RECIPES)}")
    base = tables.pop("base", "default")
    if base not in BUILT_IN_RECIPES:
        raise UserError(f"The recipe {recipe} has a bad base: use one of {', '.join(BUILT_IN_RECIPES)}.")
    return validate_recipe(merge_tables(read_built_in(base), tables), f"The recipe {recipe}")
