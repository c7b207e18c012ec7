"""A run's directory: the model, its checkpoint, and its settings and metrics."""

import csv
import io
import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ellipsefit.errors import EllipseFitError
from ellipsefit.io.files import wrap_read_errors, write_text
from ellipsefit.io.images import write_image
from ellipsefit.model.directory import CONFIG_FILE, MODEL_FILES
from ellipsefit.training.config import TrainingConfig
from ellipsefit.viz.curves import save_curves
from ellipsefit.viz.overlay_files import OVERLAY_SIGNATURE, is_overlay

SETTINGS_FILE, SUMMARY_FILE, METRICS_FILE, CURVES_FILE = "settings.json", "summary.json", "metrics.csv", "curves.png"
CHECKPOINT_FILE, OVERLAY_DIRECTORY = "resume.ckpt", "overlays"
RECORD_FILES = (SUMMARY_FILE, METRICS_FILE, CURVES_FILE, CHECKPOINT_FILE)
Rows = list[dict[str, float]]


@dataclass(frozen=True)
class RunDirectory:
    """The files of one run."""

    path: Path

    @property
    def checkpoint_path(self) -> Path:
        """The file that `resume=` continues from."""
        return self.path / CHECKPOINT_FILE

    @property
    def has_model(self) -> bool:
        """Whether the directory holds a model, of this run or of an earlier one."""
        return (self.path / CONFIG_FILE).exists()

    def _read_settings(self) -> dict[str, Any] | None:
        """Read the settings that a run wrote here, or return None if ellipsefit did not write the directory."""
        try:
            settings = json.loads((self.path / SETTINGS_FILE).read_bytes())
        except OSError, ValueError:
            return None
        return (
            settings
            if isinstance(settings, dict) and settings.keys() == {"data", *TrainingConfig().get_recorded_settings()}
            else None
        )

    def merge_resumed_settings(self, requested: dict[str, Any]) -> dict[str, Any]:
        """Merge `requested` with the run's saved settings. They must agree, except for paths that may have moved."""
        if (saved := self._read_settings()) is None:
            raise EllipseFitError(f"{self.path}: there is no run to resume")
        if (self.path / SUMMARY_FILE).exists():
            raise EllipseFitError(
                f"{self.path}: the run is finished; to train further, start a new one with it as `init=`"
            )
        del saved["data"]
        with wrap_read_errors(self.path / SETTINGS_FILE, "a run's settings"):
            merged = TrainingConfig(**saved | requested).get_recorded_settings()
        for name, value in saved.items():
            if name != "backgrounds" and value != merged[name]:
                raise EllipseFitError(f"{self.path}: the run was started with `{name}=` {value}, not {merged[name]}")
        return saved | requested

    def check_available(self, overwrite: bool) -> None:
        """Raise an error if a new run would replace files, unless they are a run and `overwrite` is set."""
        if self.path.exists() and not self.path.is_dir():
            raise EllipseFitError(f"{self.path}: `out=` must be a directory, but this is a file")
        if not any(
            (self.path / name).exists() for name in (*MODEL_FILES, *RECORD_FILES, SETTINGS_FILE, OVERLAY_DIRECTORY)
        ):
            return
        if self._read_settings() is None:
            raise EllipseFitError(f"{self.path}: the directory holds files that a run would replace; choose another")
        if not overwrite:
            finished = (self.path / SUMMARY_FILE).exists()
            advice = "a finished run; choose another directory" if finished else "a run; continue it with `resume=`"
            raise EllipseFitError(f"{self.path}: the directory holds {advice}, or replace it with `overwrite=`")

    def start_run(self, data: str | None, config: TrainingConfig) -> None:
        """Write the settings, and delete an earlier run's metrics. Its model stays until the new one is complete."""
        for name in RECORD_FILES:
            (self.path / name).unlink(missing_ok=True)
        write_text(
            self.path / SETTINGS_FILE,
            json.dumps({"data": data} | config.get_recorded_settings(), indent=2, default=float) + "\n",
        )

    def write_metrics(self, rows: Rows) -> None:
        """Write the losses and the validation metrics so far."""
        table = io.StringIO()
        writer = csv.DictWriter(table, list(dict.fromkeys(name for row in rows for name in row)))
        writer.writeheader()
        writer.writerows({name: round(value, 4) for name, value in row.items()} for row in rows)
        write_text(self.path / METRICS_FILE, table.getvalue())

    def write_overlays(self, overlays: Iterable[tuple[str, np.ndarray]]) -> None:
        """Replace the overlays of the validation images."""
        for path in filter(is_overlay, list((self.path / OVERLAY_DIRECTORY).glob("*.jpg"))):
            path.unlink()
        for index, (name, overlay) in enumerate(overlays):
            write_image(self.path / OVERLAY_DIRECTORY / f"{index:02}-{Path(name).stem}.jpg", overlay, OVERLAY_SIGNATURE)

    def finish_run(self, rows: Rows, best: dict[str, float]) -> None:
        """Draw the curves, and mark the run as finished."""
        save_curves(self.path / CURVES_FILE, rows)
        summary = {"steps": rows[-1]["step"], "seconds": round(rows[-1]["seconds"], 1), "best": best}
        write_text(self.path / SUMMARY_FILE, json.dumps(summary, indent=2) + "\n")
