"""A result file holds all that later steps need, in every format version."""

import json
from dataclasses import replace

import numpy as np
import pytest
import tifffile
from helpers import ROOT, parse_rows, render_ellipses, sample_params
from numpy.testing import assert_allclose, assert_array_equal

import ellipsefit as ef
from ellipsefit.ellipses import COLUMNS

SUFFIXES = pytest.mark.parametrize("suffix", [".csv", ".json"])


def round_trip_labels(path, labels):
    ef.write_labels(path, labels)
    return ef.read_labels(path)


@SUFFIXES
def test_every_attribute_round_trips(tmp_path, suffix):
    rng, count = np.random.default_rng(0), 50
    factors = rng.normal(size=(count, 5, 5))
    attributes = {"coverage": 0.5, "residual": 0.25, "roundness": 0.125, "polarity": "dark", "ids": np.arange(count)}
    expected = ef.Ellipses.from_params(sample_params(count), 0.75, covariance=factors @ factors.mT, **attributes)
    expected = expected.with_image_size(60, 40).with_pixel_size(1 / 3, "µm").with_columns(well="A1")
    labels = round_trip_labels(tmp_path / f"a{suffix}", {"a.tif#2": expected})
    actual = labels["a.tif#2"]
    assert labels.sizes == {"a.tif#2": (60, 40)} and actual.data.keys() == {"well"}
    assert_allclose(actual.params, expected.params, atol=1e-6)
    assert_allclose(actual.covariance, expected.covariance, rtol=1e-3, atol=1e-5)
    assert_allclose(actual.diameter_std, expected.diameter_std, rtol=2e-3)
    for name in COLUMNS.keys() - {"covariance"}:
        assert_array_equal(getattr(actual, name), getattr(expected, name), name)


@SUFFIXES
def test_the_size_distribution_is_unchanged_by_a_round_trip(tmp_path, suffix):
    radii = 20 * np.random.default_rng(0).lognormal(0, 0.4, 500)
    ellipses = ef.Ellipses.from_params(np.column_stack([np.full((500, 2), 150), radii, radii, 0 * radii]))
    ellipses = ellipses.with_image_size(300, 300).with_pixel_size(0.5, "µm")
    actual = ef.size_distribution(round_trip_labels(tmp_path / f"a{suffix}", {"a.png": ellipses}))
    assert actual.d50 == pytest.approx(ef.size_distribution(ellipses).d50, rel=1e-6)


@SUFFIXES
def test_a_custom_depth_column_is_kept(tmp_path, suffix):
    ellipses = replace(ef.Ellipses.from_params([9, 9, 5, 4, 0]), polarity="dark").with_columns(depth=7.5)
    assert round_trip_labels(tmp_path / f"a{suffix}", {"a.png": ellipses})["a.png"]["depth"].tolist() == [7.5]


def test_plain_labels_get_no_metadata_columns(tmp_path):
    ef.write_labels(tmp_path / "a.csv", {"a.png": [9, 9, 5, 4, 0]})
    assert list(parse_rows((tmp_path / "a.csv").read_text())[0])[-1] == "residual"


@SUFFIXES
def test_the_command_writes_what_detect_returns(cli, tmp_path, suffix):
    for name, params in (("a.tif", [70, 50, 30, 22, 0.5]), ("empty.tif", [])):
        pixels = render_ellipses(params, noise=2)
        tifffile.imwrite(tmp_path / name, pixels, imagej=True, resolution=(4, 4), metadata={"unit": "um"})
    assert cli("detect", tmp_path, "--out", tmp_path / f"a{suffix}").code == 0
    labels, expected = ef.read_labels(tmp_path / f"a{suffix}"), ef.detect(tmp_path / "a.tif")
    actual = labels["a.tif"]
    assert labels.sizes == {"a.tif": (160, 120), "empty.tif": (160, 120)}
    assert (set(actual.pixel_size), set(actual.unit)) == ({0.25}, {"µm"})
    assert_array_equal(actual.image_size, expected.image_size)
    assert_allclose(actual.covariance, expected.covariance, rtol=2e-3, atol=1e-7)


@pytest.mark.parametrize(
    "name", ["0.1.0/found.csv", "0.1.0/found.json", "0.2.0/rims.csv", "0.2.0/rims.json", "0.2.0/labelled/labels.csv"]
)
def test_released_files_keep_every_cell(tmp_path, name):
    def read_rows(path):
        if path.suffix == ".csv":
            return parse_rows(path.read_text())
        return [row for image in json.loads(path.read_text())["images"] for row in image["ellipses"]]

    source = ROOT / "tests" / "released" / name
    ef.write_labels(copy := tmp_path / source.name, ef.read_labels(source))
    assert read_rows(source)
    for expected, actual in zip(read_rows(source), read_rows(copy), strict=True):
        for column, value in expected.items():
            if value not in ("", None) and actual[column] != value:
                assert_allclose(np.array(actual[column], float), np.array(value, float), rtol=1e-6, err_msg=column)


@pytest.mark.parametrize("name", ["rims.csv", "rims.json"])
def test_version_2_gives_its_pixel_size(name):
    ellipses = ef.read_labels(ROOT / "tests" / "released" / "0.2.0" / name)["coins.png"]
    assert (set(ellipses.pixel_size), set(ellipses.unit)) == ({0.05}, {"mm"})
