"""Send a run's metrics to MLflow or to Weights & Biases. Each is set up by its own environment variables."""

import importlib
import uuid
from pathlib import Path
from typing import Any, Protocol

from owsmith.io import storage
from owsmith.schemas.errors import UserError
from owsmith.schemas.training import RunSettings


class Tracker(Protocol):
    """An open run in a tracking service."""

    run_id: str

    def log(self, step: int, metrics: dict[str, float]) -> None:
        """Record one step's metrics."""

    def close(self) -> None:
        """Send what is pending, and end the run."""


class _Mlflow:
    def __init__(self, mlflow: Any, run: Path, run_id: str | None, settings: dict[str, Any]) -> None:
        self._mlflow = mlflow
        self.run_id = mlflow.start_run(run_id, run_name=run.name).info.run_id
        if not run_id:  # MLflow refuses to change a parameter, and `steps` may have grown
            mlflow.log_params(settings)

    def log(self, step: int, metrics: dict[str, float]) -> None:
        self._mlflow.log_metrics(metrics, step, synchronous=False)

    def close(self) -> None:
        self._mlflow.flush_async_logging()
        self._mlflow.end_run()


class _Wandb:
    def __init__(self, wandb: Any, run: Path, run_id: str | None, settings: dict[str, Any]) -> None:
        self.run_id = run_id or uuid.uuid4().hex
        self._run = wandb.init(id=self.run_id, name=run.name, dir=run, config=settings, resume="allow")
        self._run.define_metric("*", step_metric="step")  # its own count cannot go back to a checkpoint

    def log(self, step: int, metrics: dict[str, float]) -> None:
        self._run.log(metrics | {"step": step})

    def close(self) -> None:
        self._run.finish()


def open_tracker(name: str, run: Path, settings: RunSettings) -> Tracker:
    """Start a run in `mlflow` or `wandb`, or go on with the one that this folder has started there."""
    try:
        library = importlib.import_module(name)
    except ImportError as error:
        raise UserError(f"Logging to {name} needs its library: install owsmith with its `{name}` extra.") from error
    id_file = run / f"{name}-run-id"
    run_id = id_file.read_text() if id_file.exists() else None
    tracker = (_Mlflow if name == "mlflow" else _Wandb)(library, run, run_id, settings.model_dump(mode="json"))
    storage.write_bytes(str(id_file), tracker.run_id.encode())
    return tracker
