import os

import pytest

import ellipsefit as ef
from ellipsefit.batch.outputs import check_outputs, guard_output, write_guarded


@pytest.fixture(params=["extended attribute", "sidecar"])
def generated_path(request, tmp_path, monkeypatch):
    if request.param == "sidecar":
        monkeypatch.delattr(os, "setxattr", raising=False)
        monkeypatch.delattr(os, "getxattr", raising=False)
    with write_guarded(path := tmp_path / "r.csv", overwrite=False) as temporary_path:
        temporary_path.write_text("a,1\nb,2\n")
    return path


def test_an_unedited_file_is_replaceable_after_its_directory_moves(generated_path, tmp_path_factory):
    directory = generated_path.parent.rename(tmp_path_factory.mktemp("parent") / "moved")
    with guard_output(directory / "r.csv", overwrite=False):
        (directory / "r.csv").write_text("new")
    check_outputs([directory / "r.csv"], [], overwrite=False)
    assert (directory / "r.csv").read_text() == "new"


@pytest.mark.parametrize("text", ["a,1\n", "a,1\nb,3\n", "b,2\na,1\n"])
def test_any_edit_protects_a_file_even_with_its_timestamp_restored(generated_path, text):
    status = generated_path.stat()
    generated_path.write_text(text)
    os.utime(generated_path, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(ef.EllipseFitError, match=r"r\.csv.*was edited.*overwrite"):
        check_outputs([generated_path], [], overwrite=False)
    check_outputs([generated_path], [], overwrite=True)


def test_inputs_and_other_outputs_are_protected_despite_overwrite(generated_path):
    (link_path := generated_path.with_name("link.csv")).hardlink_to(generated_path)
    with pytest.raises(ef.EllipseFitError, match="would overwrite an input"):
        check_outputs([link_path], [generated_path], overwrite=True)
    with pytest.raises(ef.EllipseFitError, match="would overwrite another output"):
        check_outputs([link_path, generated_path], [], overwrite=True)
