"""The ``train`` and ``synth`` commands."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ellipsefit.cli.options import ClassField, LabelsChoice, print_note

Backgrounds = Annotated[Path | None, Option(description="A directory of background photos for synthetic scenes.")]


def train(
    data: Annotated[Path, Argument(description="A dataset directory, a label file in one, or a recipe.")],
    out: Annotated[Path, Option(description="The directory of the run, and of the trained model.")],
    minutes: Annotated[float | None, Option(description="The time budget.  [default: 10]")] = None,
    steps: Annotated[int | None, Option(description="A budget in steps instead, which is reproducible.")] = None,
    loss: Annotated[str | None, Option(description="kl or wasserstein.  [default: kl]")] = None,
    seed: Annotated[
        int | None, Option(description="The seed of the weights, the split and the augmentation.  [default: 0]")
    ] = None,
    backbone: Annotated[
        str | None, Option(description="A timm model, such as resnet18.a1_in1k.  [default: that of --init]")
    ] = None,
    init: Annotated[str | None, Option(description="A model directory to start from, or 'scratch'.")] = None,
    backgrounds: Backgrounds = None,
    labels: LabelsChoice = None,
    class_field: ClassField = None,
    resume: Annotated[bool, Option("--resume", description="Continue the run in --out.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", description="Replace the run in --out.")] = False,
    device: Annotated[str, Option(description="auto, cpu or cuda.")] = "auto",
    devices: Annotated[int, Option(description="Processes per machine, one per GPU.")] = 1,
    nodes: Annotated[int, Option(description="The number of machines.")] = 1,
) -> None:
    """Train a detector on labelled images, or on synthetic scenes."""
    import cv2

    from ellipsefit.training import run

    cv2.setNumThreads(1)  # Its threads would only compete with torch's.
    run.train(
        data,
        out,
        minutes,
        steps=steps,
        loss=loss,
        seed=seed,
        backbone=backbone,
        init=init,
        backgrounds=backgrounds,
        labels=labels,
        class_field=class_field,
        resume=resume,
        overwrite=overwrite,
        device=device,
        devices=devices,
        nodes=nodes,
    )
    print_note(f"the model is in {out}; use it with --model {out}")


def synth(
    out: Annotated[Path, Argument(description="A new directory for images/ and labels.csv.")],
    count: Annotated[int, Option(ge=1, description="The number of scenes.")] = 100,
    size: Annotated[int, Option(ge=64, le=4096, description="Width and height in pixels.")] = 224,
    seed: Annotated[int, Option(ge=0, description="The same seed gives the same scenes.")] = 0,
    backgrounds: Backgrounds = None,
) -> None:
    """Write synthetic scenes with exact labels, as a dataset."""
    from ellipsefit.data.synthetic.scenes import SyntheticScenes, load_photos, write_scenes

    write_scenes(SyntheticScenes(count, size, seed, load_photos(backgrounds)), out)
    print(f"Wrote {count} scenes to {out}")
