"""Learning curves."""

from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure

from ellipsefit.io.files import PathLike, write_atomically

PANELS = {
    "Stage 1 losses": ("shape", "score", "variance"),
    "Refiner losses": ("rim_shape", "rim_edge", "rim_score"),
    "Validation": ("val_f", "val_ap"),
}


def save_curves(path: PathLike, rows: Sequence[Mapping[str, float]]) -> None:
    """Plot the metrics in `rows` against their ``step``, and save the figure at `path`."""
    figure = Figure(figsize=(12, 3.5), layout="constrained")
    for axes, (title, names) in zip(figure.subplots(1, len(PANELS), sharex=True), PANELS.items(), strict=True):
        for name in names:
            logged = [row for row in rows if name in row]
            axes.plot([row["step"] for row in logged], [row[name] for row in logged], ".-", label=name)
        axes.set(title=title, xlabel="step")
        axes.legend()
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, dpi=100)
