"""The ``convert`` and ``export`` commands."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ellipsefit.cli.options import ClassField, Objects, Overwrite, To, print_note
from ellipsefit.errors import EllipseFitError


def convert(
    labels: Annotated[Path, Argument(description="A label file or a directory of them, in any known format.")],
    out: Annotated[Path, Argument(description="A file, or a new directory for yolo and imagej.")],
    to: To = None,
    images: Annotated[
        Path | None, Option(description="The directory of the images.  [default: images/ beside the labels]")
    ] = None,
    class_field: ClassField = None,
    overwrite: Overwrite = False,
) -> None:
    """Write labels or results in another format."""
    from ellipsefit.batch.conversion import convert_labels

    print_note(f"Converted {convert_labels(labels, out, to, images, class_field, overwrite).summary()}")


def export(
    model: Annotated[Path, Argument(description="A model directory, 'shipped' or 'fast'.")],
    out: Annotated[Path, Argument(description="The ONNX file.")],
    objects: Objects = False,
    overwrite: Overwrite = False,
) -> None:
    """Write a model as one ONNX graph, from an image of any size to its ellipses."""
    from ellipsefit.batch.outputs import check_outputs, write_guarded
    from ellipsefit.detection.export import export_pipeline
    from ellipsefit.model.directory import Model

    if out.suffix.lower() != ".onnx":
        raise EllipseFitError(f"{out}: the file name must end in .onnx")
    loaded_model = Model.load(model)
    check_outputs([out], loaded_model.paths, overwrite)
    print_note(f"Exporting {model} to {out}")
    graph = export_pipeline(loaded_model, objects)
    with write_guarded(out, overwrite) as temporary_path:
        temporary_path.write_bytes(graph)
    print_note(f"Wrote {out}")
