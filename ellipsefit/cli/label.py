"""The ``label`` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ellipsefit.cli.options import ClassField, LabelsChoice, Model, print_note


def label(
    directory: Annotated[Path, Argument(description="A directory of images, stacks or videos, or one with images/.")],
    model: Model = None,
    port: Annotated[
        int | None, Option(ge=0, le=65535, description="The port on this machine.  [default: a free one]")
    ] = None,
    browser: Annotated[bool, Option(description="Open the page in a browser.")] = True,
    labels: LabelsChoice = None,
    class_field: ClassField = None,
) -> None:
    """Label images in the browser, and teach a model your objects."""
    import webbrowser
    from threading import Thread

    from ellipsefit.labeller.project import open_project
    from ellipsefit.labeller.server import serve

    def announce_address(address: str) -> None:
        print(address, flush=True)
        print_note(f"Each edit is saved at once in {project.store.path}. Stop with Ctrl-C.")
        if browser:
            Thread(target=webbrowser.open, args=[address], daemon=True).start()

    with open_project(directory, model, labels, class_field) as project:
        for message in project.warnings:
            print_note(message)
        serve(project, port or 0, announce_address)
