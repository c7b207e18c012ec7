"""Every public name has an example, and every example runs."""

import doctest
import inspect

import numpy as np
import pytest
import torch
from matplotlib import pyplot

import ellipsefit as ef

PUBLIC = [getattr(module, name) for module in (ef, ef.data, ef.geometry, ef.losses, ef.nn) for name in module.__all__]


@pytest.mark.parametrize("public", PUBLIC, ids=lambda public: public.__name__)
def test_its_example_runs(public, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner()
    for test in doctest.DocTestFinder().find(public, globs={"ef": ef, "np": np, "torch": torch}):
        runner.run(test)
    pyplot.close("all")
    assert runner.tries and not runner.failures


def test_annotations_that_name_an_unloaded_library_can_be_read():
    assert "ax" in inspect.signature(ef.plot).parameters
    assert "models" in inspect.signature(ef.Ellipses.from_skimage).parameters
