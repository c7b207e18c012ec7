import json

import msgspec
import pytest

import ellipsefit as ef
from ellipsefit.config import BranchConfig
from ellipsefit.model.directory import SHIPPED_MODEL, Model


@pytest.fixture
def directory(tmp_path):
    ef.Detector.load().save(tmp_path / "model")
    return tmp_path / "model"


def test_the_shipped_configuration_states_every_setting():
    written = json.loads((SHIPPED_MODEL / "config.json").read_text())
    assert written == json.loads(msgspec.json.encode(ef.Detector.load().model.config)) | {"format_version": 3}
    assert written["branches"]["rims"].keys() == set(BranchConfig.__struct_fields__)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"threshold": 7}, "threshold"),
        ({"threshold": "high"}, "threshold"),
        ({"scale": 0}, "scale"),
        ({"classes": []}, "classes"),
        ({"refinement": "best"}, "refinement"),
        ({"std_scale": [1, 1]}, "std_scale"),
        ({"search": {"tile_size": 100}}, r"search\.tile_size"),
        ({"max_iou": -1}, "max_iou"),
        ({"treshold": 0.5}, "treshold"),
    ],
)
def test_a_bad_configuration_names_the_field(directory, change, cause):
    document = json.loads((directory / "config.json").read_text())
    document["branches"]["objects"] |= change
    (directory / "config.json").write_text(json.dumps(document))
    with pytest.raises(ef.EllipseFitError, match=rf"config\.json: .*{cause}"):
        ef.Detector.load(directory)


def test_a_later_format_is_refused(directory):
    (directory / "config.json").write_text('{"format_version": 99}')
    with pytest.raises(ef.EllipseFitError, match=r"config\.json: .*newer ellipsefit"):
        ef.Detector.load(directory)


def test_damaged_files_are_named(directory, tmp_path):
    with pytest.raises(ef.EllipseFitError, match="not a model directory"):
        ef.Detector.load(tmp_path)
    weights = (directory / "weights.safetensors").read_bytes()
    (directory / "weights.safetensors").write_bytes(weights[:-999] + bytes(999))
    with pytest.raises(ef.EllipseFitError, match=r"weights\.safetensors is damaged"):
        ef.Detector.load(directory)
    (directory / "weights.safetensors").write_bytes(weights)
    (directory / "rims-refiner-int8.onnx").write_bytes(b"damaged")
    with pytest.raises(ef.EllipseFitError, match=r"refiner-int8\.onnx"):
        ef.Detector.load(directory)


def test_the_fast_model_has_the_shipped_weights():
    shipped, fast = Model.load("shipped"), Model.load("fast")
    assert fast.files == shipped.files
    for name, branch in fast.config.branches.items():
        assert (branch.refinement, branch.search.level_step) == ("rim", 2)
        assert branch.search.tile_margin == shipped.config.branches[name].search.tile_margin
