"""Set up a run's folder, or check that the one that is there can go on. Only the first rank does this."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from pydantic import TypeAdapter

from owsmith.models.checkpoints import own
from owsmith.models.model import Model
from owsmith.models.networks.owsm_ctc import OwsmCtc
from owsmith.schemas.errors import UserError
from owsmith.schemas.progress import Progress
from owsmith.schemas.storage import flush
from owsmith.schemas.training import MODEL_FOLDER, RUN_FILE, RUN_VERSION, TrainSettings, TrainSummary, checkpoints_of
from owsmith.trainer import checkpoints
from owsmith.trainer.data.corpora import Corpus
from owsmith.trainer.data.survey import Survey, known_to, survey
from owsmith.trainer.recipes import settle
from owsmith.trainer.start import Start, quicken
from owsmith.trainer.team import Team
from owsmith.trainer.tokenizer import refuse_unknown_letters

LOCK_FILE, _SURVEYS_FILE = ".lock", "surveys.json"


@dataclass(frozen=True)
class Record:
    origins: dict[str, str]
    settings: TrainSettings
    format_version: int = RUN_VERSION


@dataclass(frozen=True)
class Surveys:
    digests: tuple[str, ...]
    train: Survey
    dev: Survey


def _write(path: Path, value: Record | Surveys, indent: int | None = None) -> None:
    (new := path.with_name(f".{path.name}")).write_bytes(TypeAdapter(type(value)).dump_json(value, indent=indent))
    flush(new)
    new.replace(path)


def read_record(run: Path) -> Record:
    try:
        stored = TypeAdapter(dict).validate_json((run / RUN_FILE).read_bytes())
        if stored["format_version"] > RUN_VERSION:
            raise UserError(f"{run} was written by a later owsmith: upgrade to go on with it.")
        return TypeAdapter(Record).validate_python(stored)
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"{run} holds other files: name a new folder, or a run to go on with.") from error


def read_surveys(run: Path) -> Surveys:
    return TypeAdapter(Surveys).validate_json((run / _SURVEYS_FILE).read_bytes())


def refuse_foreign_folder(run: Path) -> None:
    if run.is_file() or any(run.glob("[!.]*")):
        read_record(run)


def _train_rows(corpora: Sequence[Corpus], settings: TrainSettings) -> Survey:
    if settings.weights and len(settings.weights) != len(corpora):
        raise UserError(f"There are {len(settings.weights)} weights for {len(corpora)} corpora: give one for each.")
    found = survey(corpora, "train", settings)
    if not found.pieces:
        if any(shard.split == "train" for corpus in corpora for shard in corpus.shards):
            raise UserError("No training window passes the filters: loosen the languages, licences or least score.")
        raise UserError("There is no train split: build the corpus from more recordings, or with smaller splits.")
    return found


def _surveys(corpora: Sequence[Corpus], found: Survey, model: Model, progress: Progress) -> Surveys:
    train = known_to(model.vocabulary, found, corpora, "train")
    if train.barred:
        unknown = f"The model has no tokens for {', '.join(map(str, train.barred))}"
        if not train.pieces:
            raise UserError(f"{unknown}: train an OWSM, which can learn new languages.")
        progress.say(f"{unknown}: {found.rows - train.rows:,} of {found.rows:,} windows are left out.")
    refuse_unknown_letters(model.vocabulary, train)
    used = {piece.corpus for piece in train.pieces}
    for number, corpus in enumerate(corpora):
        if number not in used:
            progress.say(f"{corpus.path} has no window to train on.")
    dev = known_to(model.vocabulary, survey(corpora, "dev", found.filter), corpora, "dev")
    return Surveys(tuple(corpus.record.digest for corpus in corpora), train, dev)


def _begin(
    run: Path, corpora: Sequence[Corpus], start: Start, given: TrainSettings, ranks: int, progress: Progress
) -> None:
    found = _train_rows(corpora, given)
    model, recipe = start.make(found, given.seed, progress)
    surveys = _surveys(corpora, found, model, progress)
    settings = settle(recipe, given, surveys.train.rows, ranks)
    if settings.layer_drop and isinstance(model.network, OwsmCtc):
        raise UserError("OWSM-CTC's layers each have a part to play: leave layer_drop at 0.")
    if settings.quick_start and recipe.from_nothing and not start.init_from:
        quicken(model.network)
    _write(run / RUN_FILE, Record(start.origins, settings), indent=2)
    _write(run / _SURVEYS_FILE, surveys)
    checkpoints.save(run, model, TrainSummary(), Team(torch.device("cpu")))


def _go_on(run: Path, corpora: Sequence[Corpus], start: Start, given: TrainSettings, progress: Progress) -> None:
    record, surveys, latest = read_record(run), read_surveys(run), checkpoints_of(run)[-1]
    asked, done = given.model_dump(exclude_unset=True), checkpoints.step_of(latest)
    steps, stored = asked.pop("steps", record.settings.steps), record.settings.model_dump() | record.origins
    for name, value in (asked | start.origins).items():
        if stored.get(name) != value:
            raise UserError(
                f"{run} was begun with {name} {stored.get(name)}, not {value}: keep that, or name a new folder."
            )
    if steps < done:
        raise UserError(f"{run} has done {done:,} steps already: ask for more, or name a new folder.")
    paths, digests = tuple(each.path for each in corpora), tuple(each.record.digest for each in corpora)
    if digests == surveys.digests:  # they may have been moved
        surveys = Surveys(digests, replace(surveys.train, corpora=paths), replace(surveys.dev, corpora=paths))
    elif paths == surveys.train.corpora:
        if steps == done:
            raise UserError(f"{run} was finished before its corpus changed: ask for more steps, or name a new folder.")
        progress.say("A corpus has changed. The run goes on with it as it is now, in a new order.")
        surveys = _surveys(corpora, _train_rows(corpora, record.settings), own.read_empty(latest), progress)
    else:
        raise UserError(f"{run} was begun on {', '.join(surveys.train.corpora)}: keep that, or name a new folder.")
    _write(run / _SURVEYS_FILE, surveys)
    if steps > done and (run / MODEL_FOLDER).exists():
        (run / MODEL_FOLDER).rename(run / f"{MODEL_FOLDER}-at-{done}")
    _write(run / RUN_FILE, replace(record, settings=record.settings.model_copy(update={"steps": steps})), indent=2)


def prepare(
    run: Path, corpora: Sequence[Corpus], start: Start, given: TrainSettings, ranks: int, progress: Progress
) -> None:
    """After this the folder has a record, the surveys and a checkpoint: a new run resumes from step 0."""
    if checkpoints_of(run):
        _go_on(run, corpora, start, given, progress)
    elif (run / MODEL_FOLDER).exists():
        raise UserError(f"{run} is finished and its checkpoints are gone: to train on, give it as the --model.")
    else:
        _begin(run, corpora, start, given, ranks, progress)
