"""Read a job file, and check all of its tables before any step runs."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError

from owsmith.io import storage
from owsmith.io.config import load_recipe, read_toml
from owsmith.models.checkpoints.layouts import check_layout
from owsmith.pipeline.audit.run import audit
from owsmith.pipeline.build import build
from owsmith.pipeline.crawl.transforms import crawl
from owsmith.schemas.crawl import CrawlSettings
from owsmith.schemas.errors import UserError
from owsmith.schemas.settings import SettingsModel, unknown_setting, validate_settings
from owsmith.schemas.training import TrainSettings
from owsmith.trainer.asr.train import train
from owsmith.trainer.engine.run import parse_settings
from owsmith.trainer.evaluation.evaluate import evaluate

Arguments = dict[str, Any]

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "crawl": crawl,
    "build": build,
    "audit": audit,
    "train": train,
    "evaluate": evaluate,
}
STEPS = (*_FUNCTIONS, "promote")
# The argument that each step reads from, and the steps that can stand in for it.
_INPUTS = {
    "build": [("inputs", ["crawl"])],
    "audit": [("inputs", ["build", "crawl"])],
    "train": [("corpora", ["build", "crawl"]), ("model", [])],
    "evaluate": [("corpora", ["train", "build", "crawl"]), ("model", ["train"])],
}


class PromoteSettings(SettingsModel):
    """The `[promote]` table."""

    out: str | None = None  # the link to the current model
    metric: Annotated[Literal["wer", "cer", "bleu", "chrf"], BeforeValidator(lambda name: str(name).lower())] = "wer"
    max_regression: float = Field(default=0.1, ge=0)  # in any language, as a share of the current model's score
    layouts: tuple[str, ...] = ()  # further exports, each in a folder of that name inside the model's


@dataclass(frozen=True)
class Job:
    """A checked job file. `steps` has the arguments of each step that it wants, in the order in which they run."""

    out: str
    steps: dict[str, Arguments]


def _parameters(function: Callable[..., Any]) -> dict[str, Any]:
    """Return the type of each argument that a job may give a function."""
    parameters = inspect.signature(function).parameters.values()
    return {
        parameter.name: parameter.annotation
        for parameter in parameters
        if parameter.kind != parameter.VAR_KEYWORD and parameter.name not in ("progress", "dry_run", "settings")
    }


def _checked(table: Arguments, types: dict[str, Any], source: str) -> Arguments:
    """Return a table's values as the types that their arguments have. One string may stand for a list of one."""
    arguments = {}
    for name, value in table.items():
        if name not in types:
            raise unknown_setting(name, types, source)
        adapter = TypeAdapter(list[types[name]], config=ConfigDict(arbitrary_types_allowed=True))  # type: ignore[valid-type]
        for candidate in ([value], value) if isinstance(value, str) else (value,):
            with suppress(ValidationError):
                (arguments[name],) = adapter.validate_python([candidate])
        if name not in arguments:
            raise UserError(f"{source} has a bad {name}: it cannot be {value!r:.100}.")
    return arguments


def _checked_step(step: str, table: Arguments, source: str) -> Arguments:
    if step == "promote":
        settings = validate_settings(PromoteSettings, table, source)
        for layout in settings.layouts:
            check_layout(layout)
        return {"settings": settings}
    types = _parameters(_FUNCTIONS[step])
    if step == "crawl":
        setting_types = _parameters(CrawlSettings)
        flat = dict(table)
        if isinstance(flat.get("settings"), dict):
            flat |= flat.pop("settings")
        arguments = _checked(flat, types | setting_types, source)
        values = {name: arguments.pop(name) for name in setting_types if name in arguments}
        return {"seeds": []} | arguments | {"settings": CrawlSettings(**values)}
    if step == "train":
        run_settings = {name: value for name, value in table.items() if name not in types}
        arguments = _checked({name: table[name] for name in table if name in types}, types, source)
        parse_settings(TrainSettings, arguments.get("recipe"), run_settings)
        return arguments | run_settings
    arguments = _checked(table, types, source)
    if "recipe" in arguments:
        load_recipe(arguments["recipe"])
    return arguments


def read_job(path: str) -> Job:
    """Read a job file. Its relative paths are taken from the working directory. Raise `UserError` for any mistake."""
    tables = read_toml(path, kind="job")
    out = tables.pop("out", None)
    for name, table in tables.items():
        if name not in STEPS or not isinstance(table, dict):
            raise UserError(f"{path} has no place for {name}: it takes `out`, and the tables {', '.join(STEPS)}.")
    if not (out and isinstance(out, str) and tables):
        raise UserError(f'{path} needs `out = "FOLDER"` at its top, and a table for each step, such as [build].')
    if "promote" in tables:
        tables.setdefault("evaluate", {})
    steps = {step: _checked_step(step, tables[step], f"[{step}] in {path}") for step in STEPS if step in tables}
    for step, arguments in steps.items():
        for name, earlier_steps in _INPUTS.get(step, ()):
            if name not in arguments and not steps.keys() & set(earlier_steps):
                raise UserError(f"[{step}] in {path} needs `{name}`, since no earlier step gives it.")
    return Job(storage.absolute(out), steps)
