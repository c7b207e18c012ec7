"""Running a batch job from a command, with a progress bar and a summary on standard error."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ellipsefit.batch.inputs import discover_inputs
from ellipsefit.batch.job import BatchJob
from ellipsefit.batch.run import RunSummary
from ellipsefit.cli.options import iterate_with_progress, print_failures, print_note, print_warning, replace_keywords
from ellipsefit.detection.options import Options
from ellipsefit.detector import Detector


def run_job(job: BatchJob, paths: Sequence[Path], detector: Detector, options: Options) -> RunSummary:
    """Run `job` on the files and directories in `paths`, and print its counts and failures."""
    inputs = discover_inputs(paths, job.overlay_directory)
    rows_go_to_terminal = not job.table_path and job.processor.prints_rows and sys.stdout.isatty()
    track_progress = partial(iterate_with_progress, description="Detecting", is_visible=not rows_go_to_terminal)
    summary = job.run(inputs, detector.executor, options, track_progress, print_warning)
    if summary.keys or not summary.failures:
        failure_text = f" Failures: {len(summary.failures)}." if summary.failures else ""
        print_note(f"Ellipses: {summary.ellipse_count}. Images: {len(summary.keys)}.{failure_text}")
    for sentence in summary.describe_removed():
        print_note(replace_keywords(sentence))
    print_failures(summary.failures)
    return summary
