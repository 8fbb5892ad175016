"""Validate the settings that users write, and explain a mistake in one sentence."""

import difflib
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from owsmith.language.codes import UNDETERMINED, to_iso639_3
from owsmith.schemas.errors import UserError
from owsmith.schemas.licenses import normalise_license


def _parse_language(tag: str) -> str:
    language = to_iso639_3(tag)
    if language == UNDETERMINED:
        raise ValueError(f'"{tag}" is not a language code such as "en" or "deu"')
    return language


Language = Annotated[str, AfterValidator(_parse_language)]
License = Annotated[str, AfterValidator(normalise_license)]
UnitInterval = Annotated[float, Field(ge=0, le=1)]


class SettingsModel(BaseModel):
    """The base class of immutable settings tables, which reject unknown keys, NaN and infinity."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def unknown_setting(name: str, known: Iterable[str], source: str) -> UserError:
    """Return the error for a key that `source` may not have, which suggests the closest of the `known` ones."""
    (nearest,) = difflib.get_close_matches(name, known, n=1, cutoff=0)
    return UserError(f"{source} has no setting {name}: did you mean {nearest}?")


def validate_settings[TableT: SettingsModel](
    table_type: type[TableT], values: dict[str, Any], source: str, other_names: Iterable[str] = ()
) -> TableT:
    """Validate `values` as a `table_type`, or raise a `UserError` whose message starts with `source`.

    For an unknown key, the message suggests the closest of the table's fields and `other_names`.
    """
    try:
        return table_type.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        setting = ".".join(str(part) for part in problem["loc"] if isinstance(part, str) and part != "[key]")
        if problem["type"] != "extra_forbidden":
            raise UserError(f"{source} has a bad {setting}: {problem['msg'].removeprefix('Value error, ')}.") from None
        raise unknown_setting(setting, [*table_type.model_fields, *other_names], source) from None
