"""A model directory, held in memory."""

import json
import os
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import msgspec

from ellipsefit.config import BRANCH_NAMES, BranchName, ModelConfig, merge_settings, parse_section
from ellipsefit.errors import EllipseFitError
from ellipsefit.io.files import PathLike, wrap_read_errors, write_atomically
from ellipsefit.model.migrations import FORMAT_VERSION, get_stored_file_name, migrate_config

SHIPPED_MODEL = Path(__file__).parent.parent / "weights"
CONFIG_FILE, WEIGHTS_FILE, FINGERPRINTS_FILE = "config.json", "weights.safetensors", "trained_on.txt"
GRAPHS = ("proposer", "refiner")
CHECKSUM_KEY = "weights_crc32"  # In the metadata of a graph that references the weights file.
# Each built-in model has the shipped weights. The value is the file with its changes to their configuration.
BUILT_IN = {"shipped": None, "fast": SHIPPED_MODEL / "fast.json"}


def get_graph_file(branch: str, graph: str, int8: bool = False) -> str:
    """Return the name of the file that holds one of a branch's `GRAPHS`, or its quantized form."""
    return f"{branch}-{graph}-int8.onnx" if int8 else f"{branch}-{graph}.onnx"


# Every file that a model directory of any version can hold.
MODEL_FILES = (
    CONFIG_FILE,
    WEIGHTS_FILE,
    FINGERPRINTS_FILE,
    *(get_graph_file(branch, graph, int8) for branch in BRANCH_NAMES for graph in GRAPHS for int8 in (False, True)),
    *(f"{graph}.onnx" for graph in (*GRAPHS, "proposer-int8")),
)


@dataclass(frozen=True, repr=False)
class Model:
    """A model's configuration, weights and graphs."""

    config: ModelConfig
    files: Mapping[str, bytes]
    """The contents of its other files, by name."""
    directory: Path = Path()
    """The directory that it was loaded from."""

    @classmethod
    def load(cls, model: PathLike | None = None) -> Model:
        """Read the directory `model`, or else the built-in model of that name. None is the shipped model."""
        name = "shipped" if model is None else os.fspath(model)
        is_built_in = model is None or (name in BUILT_IN and not Path(name, CONFIG_FILE).exists())
        directory = SHIPPED_MODEL if is_built_in else Path(name)
        if not (directory / CONFIG_FILE).is_file():
            raise EllipseFitError(f"{directory}: not a model directory, as it has no {CONFIG_FILE}")
        with wrap_read_errors(directory / CONFIG_FILE, "a model's configuration"):
            document = json.loads((directory / CONFIG_FILE).read_bytes())
            settings = migrate_config(document)
            if is_built_in and (overrides_path := BUILT_IN[name]):
                settings = merge_settings(settings, json.loads(overrides_path.read_bytes()))
            config = parse_section(settings, ModelConfig)
        file_names = [WEIGHTS_FILE, FINGERPRINTS_FILE] if (directory / FINGERPRINTS_FILE).exists() else [WEIGHTS_FILE]
        for branch, branch_config in config.branches.items():
            file_names += [get_graph_file(branch, graph) for graph in GRAPHS]
            if branch_config.int8:
                proposer, refiner = (get_graph_file(branch, graph, int8=True) for graph in GRAPHS)
                # An objects branch, or one from before format version 3, has no quantized refiner.
                file_names += [proposer, refiner] if (directory / refiner).exists() else [proposer]
        files = {}
        for file_name in file_names:
            path = directory / get_stored_file_name(file_name, document["format_version"], config.default_branch)
            with wrap_read_errors(path, "part of a model"):
                files[file_name] = path.read_bytes()
        return cls(config, files, directory)

    def save(self, directory: PathLike) -> None:
        """Write the model into `directory`. No file is replaced until all are written."""
        config = json.dumps({"format_version": FORMAT_VERSION} | msgspec.to_builtins(self.config), indent=2) + "\n"
        contents = {CONFIG_FILE: config.encode(), **self.files}
        with ExitStack() as outputs:
            for name, content in contents.items():
                outputs.enter_context(write_atomically(Path(directory, name))).write_bytes(content)
        for name in set(MODEL_FILES) - contents.keys():
            Path(directory, name).unlink(missing_ok=True)

    def get_graph_files(self, branch: BranchName, allow_int8: bool = True) -> dict[str, str]:
        """Map each of `GRAPHS` to the file from which a CPU runs it for `branch`."""
        int8 = allow_int8 and self.config.branches[branch].int8
        return {
            graph: get_graph_file(branch, graph, int8 and get_graph_file(branch, graph, int8) in self.files)
            for graph in GRAPHS
        }

    @property
    def paths(self) -> list[Path]:
        """The model's files on disk."""
        return [path for name in MODEL_FILES if (path := self.directory / name).exists()]

    @property
    def trained_on(self) -> frozenset[str]:
        """The fingerprints of its training images."""
        return frozenset(self.files.get(FINGERPRINTS_FILE, b"").decode(errors="replace").split())
