"""A directory that is being labeled: its images, its annotations, and the model that is trained on them."""

import shutil
import time
from collections.abc import Generator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock
from typing import Any, NamedTuple

from ellipsefit.detector import Detector
from ellipsefit.ellipses import Ellipses
from ellipsefit.errors import EllipseFitError
from ellipsefit.io.files import try_lock, wrap_write_errors
from ellipsefit.labeller import suggestions, teaching
from ellipsefit.labeller.images import ImageDirectory
from ellipsefit.labeller.jobs import Job
from ellipsefit.labeller.results import AnnotationMerger, write_results
from ellipsefit.labeller.store import Edit, LabelStore, to_shapes
from ellipsefit.labels.index import parse_frame_key
from ellipsefit.labels.layout import find_split_directories, get_split_name
from ellipsefit.viz.colors import get_series_color, to_css_color

MODEL_DIRECTORY, LOCK_FILE = "taught-model", ".labelling"
UNCERTAINTY_SEARCH_SECONDS = 2.0
UNCERTAINTY_FRAME_STRIDE = 15  # Between the frames of a video that are scored.
DETECTION_CACHE_SIZE = 64  # Frames.


class ActiveModel(NamedTuple):
    """The model that makes the suggestions. Teach replaces it as a whole, so threads read a consistent state."""

    detector: Detector
    name: str
    revision: int
    uncertainties: dict[str, float]
    """Of the frames that have been scored, by key."""


class Project:
    """The state and the operations behind the page. Results of Run on all go to `temporary_directory`."""

    def __init__(
        self, directory: Path, initial_model: Path | None, store: LabelStore, temporary_directory: Path
    ) -> None:
        self.directory, self.store, self.images = directory, store, ImageDirectory(directory)
        self._initial_model, self._result_directory = initial_model, temporary_directory / "results"
        self.job, self._job_lock = Job(), Lock()
        self._result_revisions: tuple[int, int] | None = None  # Of the model and the store, in the last complete run.
        self.warnings = self._collect_warnings()
        self.model = ActiveModel(Detector.load(initial_model), str(initial_model or "the shipped model"), 0, {})
        if (directory / MODEL_DIRECTORY).exists() and not initial_model:
            try:
                self._activate_taught_model(Detector.load(directory / MODEL_DIRECTORY))
            except EllipseFitError as error:
                self.warnings.append(f"The taught model cannot be loaded, so teach again: {error}")
        self._detect_cached = lru_cache(DETECTION_CACHE_SIZE)(
            lambda detector, key: suggestions.detect_objects(detector, self.images[key].frame)
        )

    def _collect_warnings(self) -> list[str]:
        warnings = [f"Loaded {self.store.summary}"] if self.store.summary else []
        if missing := {parse_frame_key(key)[0] for key in self.store.get_annotations()} - self.images.paths.keys():
            warnings.append(f"The labels of {len(missing)} missing images, such as {min(missing)}, are kept unchanged")
        directory = self.directory.resolve()
        if directory.name == "images" and (sibling := directory.parent / "labels.csv").exists():
            warnings.append(f"{sibling} is not loaded; to edit it, label the directory {sibling.parent}")
        return warnings + self.images.inputs.warnings + self.images.inputs.failures

    def _activate_taught_model(self, detector: Detector) -> None:
        self.model = ActiveModel(detector, str(self.directory / MODEL_DIRECTORY), self.model.revision + 1, {})

    def _get_revisions(self) -> tuple[int, int]:
        self.store.get_annotations()  # Detects edits by other programs.
        return self.model.revision, self.store.revision

    def get_class_names(self) -> list[str]:
        """Return the classes of the labels, followed by any others that the model predicts."""
        predicted = self.model.detector.model.config.select_branch(objects=True)[1].classes
        return list(dict.fromkeys([*self.store.get_class_names(), *filter(None, predicted)]))

    def add_class(self, name: str) -> None:
        """Save the current order of the classes, with `name` at the end if it is new."""
        self.store.add_class_names([*self.get_class_names(), name.strip()])

    def get_status(self) -> dict[str, Any]:
        """Return the state that the page polls, because a job, another tab or another program can change it."""
        job_status = self.job.get_status()  # Read first, so that a finished job's effects are included.
        revisions = self._get_revisions()
        return {
            "modelRevision": revisions[0],
            "revision": revisions[1],
            "model": self.model.name,
            "job": job_status,
            "results": self._result_revisions and ("current" if self._result_revisions == revisions else "stale"),
            "labelFile": self.store.path.name if self.store.path.exists() else None,
        }

    def get_overview(self) -> dict[str, Any]:
        """Return the file names, the classes with their colors, and the progress of each annotated frame."""
        return {
            "directory": self.directory.resolve().name,
            "names": list(self.images.paths),
            "classes": [
                {"name": name, "color": to_css_color(get_series_color(index))}
                for index, name in enumerate(self.get_class_names())
            ],
            "annotated": [
                dict(zip(("name", "frameIndex"), parse_frame_key(key), strict=True))
                | {"key": key, "labelCount": len(annotations.labels), "regions": annotations.region_list}
                for key, annotations in self.store.get_annotations().items()
            ],
        }

    def describe_frame(self, key: str) -> dict[str, Any]:
        """Return a frame's size, intensity ranges, labels and finished regions."""
        entry = self.images[key]
        frame, annotations = entry.frame, self.store[entry.key]
        name = entry.key if frame.frame_index is None else parse_frame_key(entry.key)[0]
        return {
            "key": entry.key,
            "name": name,
            "frameIndex": frame.frame_index,
            "frameCount": 1 if frame.frame_index is None else self.images.count_frames(name),
            "width": frame.size[0],
            "height": frame.size[1],
            "ranges": entry.intensity_ranges,
            "labels": to_shapes(annotations.labels),
            "regions": annotations.region_list,
        }

    def apply_edit(self, key: str, edit: Edit) -> None:
        """Save an edit to the frame `key`, and the order of the classes that it uses or removes."""
        key = self.images[key].key
        for name in {shape.class_name for pair in edit.labels for shape in pair if shape and shape.class_name}:
            self.add_class(name)
        self.store.apply_edit(key, edit)

    def get_suggestions(self, key: str) -> Ellipses:
        """Return the model's detections in the frame `key` that the user has not yet decided on."""
        key = self.images[key].key
        return suggestions.filter_pending(self._detect_cached(self.model.detector, key), self.store[key])

    def find_most_uncertain(self) -> str | None:
        """Score more frames within a time limit, and return the key of the most uncertain unfinished one."""
        model, deadline = self.model, time.monotonic() + UNCERTAINTY_SEARCH_SECONDS
        finished = {key for key, annotations in self.store.get_annotations().items() if annotations.has_finished_area}
        skipped = finished | model.uncertainties.keys()
        for key, frame in self.images.sample_frames(UNCERTAINTY_FRAME_STRIDE, skipped):
            model.uncertainties[key] = suggestions.compute_uncertainty(model.detector, frame)
            if time.monotonic() > deadline:
                break
        return max(sorted(model.uncertainties.keys() - finished), key=model.uncertainties.__getitem__, default=None)

    def get_result_path(self, file_name: str) -> Path:
        """Return the path of an output of Run on all. Raise if the model or an annotation has changed since."""
        if self._result_revisions != self._get_revisions():
            raise EllipseFitError(f"there is no {file_name} for the current model and labels; press Run on all")
        return self._result_directory / file_name

    def start_job(self, name: str) -> None:
        """Start the background job ``teach`` or ``run``."""
        if not (function := {"teach": self._teach_model, "run": self._run_on_all}.get(name)):
            raise EllipseFitError(f"job must be 'teach' or 'run', not {name!r}")
        with self._job_lock:
            if self.job.thread.is_alive():
                raise EllipseFitError(f"the job {self.job.name!r} is running; wait for it, or cancel it")
            job = Job(self.job.id + 1, name)
            job.start_thread(function)
            self.job = job

    def _teach_model(self, job: Job) -> str:
        examples, label_count = teaching.load_examples(self.store, self.images, job)
        detector = teaching.train_detector(examples, self._initial_model, job)
        job.raise_if_cancelled()
        detector.model.save(self.directory / MODEL_DIRECTORY)
        self._activate_taught_model(detector)
        return f"Trained on {label_count} label{'s' * (label_count > 1)}. Least sure (U) opens the image to label next."

    def _run_on_all(self, job: Job) -> str:
        revisions = self._get_revisions()
        merger = AnnotationMerger(self.store.get_annotations(), job)
        self._result_revisions = None
        shutil.rmtree(self._result_directory, ignore_errors=True)
        self._result_directory.mkdir()
        summary = write_results(self._result_directory, self.images.inputs, self.model.detector, merger, job)
        self._result_revisions = revisions
        detection_count = summary.ellipse_count - merger.label_count
        message = f"Images: {len(summary.keys)}, labels: {merger.label_count}, detections: {detection_count}."
        return (
            f"{message} Failed: {len(summary.failures)}, such as {summary.failures[0]}" if summary.failures else message
        )


@contextmanager
def open_project(
    directory: Path, model: Path | None, labels: str | None, class_field: str | None
) -> Generator[Project]:
    """Yield the project in `directory`, locked against other servers. A running job is cancelled on exit."""
    if not directory.is_dir():
        raise EllipseFitError(f"{directory}: not a directory")
    if any(get_split_name(split.name) == "train" for split in find_split_directories(directory)):
        raise EllipseFitError(
            f"{directory}: the dataset has splits; label one at a time, such as {directory / 'train'}"
        )
    with wrap_write_errors(directory):
        lock = (directory / LOCK_FILE).open("ab")
    with lock, TemporaryDirectory() as temporary_directory:
        if not try_lock(lock):
            raise EllipseFitError(f"{directory}: it is already being labelled; use the URL that that command printed")
        project = Project(directory, model, LabelStore(directory, labels, class_field), Path(temporary_directory))
        teaching.preload_training()
        try:
            yield project
        finally:
            project.job.cancel_event.set()
            if project.job.thread.is_alive():
                project.job.thread.join()
