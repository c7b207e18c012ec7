import http.client
import io
import json
from urllib.parse import urlsplit

import numpy as np
import pytest
import tifffile
from helpers import render_ellipses, save_image
from labelling import serve_project
from PIL import Image

import ellipsefit as ef
from ellipsefit.labeller.project import open_project

RAMP = np.arange(1000, 2400, dtype=np.uint16) * np.ones((600, 1), np.uint16)


@pytest.fixture
def directory(tmp_path):
    directory = tmp_path / "images"
    save_image(directory / "ramp.png", RAMP)
    tifffile.imwrite(directory / "stack.tif", [np.full((120, 160), index, np.uint8) for index in range(5)])
    (directory / "link.png").symlink_to(save_image(tmp_path / "outside.png", render_ellipses([])))
    return directory


@pytest.fixture
def url(stubs, directory):
    with open_project(directory, None, None, None) as project, serve_project(project) as url:
        yield urlsplit(url)


def send_request(url, path, body=None, with_token=True, **headers):
    connection = http.client.HTTPConnection(url.netloc)
    method, prefix = "GET" if body is None else "POST", url.path if with_token else "/"
    connection.request(method, prefix + path, body and json.dumps(body), headers)
    response = connection.getresponse()
    return response.status, response.read()


def test_only_same_origin_requests_with_the_token_are_answered(url):
    assert send_request(url, "")[0] == send_request(url, "", Origin=f"http://{url.netloc}")[0] == 200
    responses = [
        send_request(url, "", with_token=False),
        send_request(url, "", Host="example.com"),
        send_request(url, "api/cancel-job", {"key": ""}, Origin="null"),
    ]
    assert [status for status, _ in responses] == [403] * 3


def test_only_frames_in_the_directory_are_served(url):
    keys = ["stack.tif#4", "../outside.png", "link.png", "missing.png", "stack.tif#5"]
    assert [send_request(url, "api/frame", {"key": key})[0] for key in keys] == [200, 400, 400, 400, 400]


def test_an_invalid_edit_changes_nothing(url, directory):
    shape = {"cx": 1, "cy": 1, "a": -1, "b": 1, "theta": 0}
    assert send_request(url, "api/edit", {"key": "ramp.png", "edit": {"labels": [[None, shape]]}})[0] == 400
    assert not (directory / "labels.csv").exists()


def test_tiles_map_16_bit_pixels_linearly(url):
    _, content = send_request(url, "tile?key=ramp.png&level=0&column=1&row=1&black=1600&white=1855")
    assert np.array_equal(Image.open(io.BytesIO(content)), (RAMP[512:, 512:1024].astype(int) - 1600).clip(0, 255))


def test_each_frame_of_a_stack_has_its_suggestions(url, stubs):
    stubs.detector.detections_by_background = {
        index: ef.Ellipses.from_params([index, 9, 5, 5, 0]) for index in range(5)
    }
    for index in (3, 1):
        (suggestion,) = json.loads(send_request(url, "api/suggestions", {"key": f"stack.tif#{index}"})[1])
        assert suggestion["cx"] == index


def test_a_second_server_is_refused(cli, url, directory):
    assert "already being labelled" in cli("label", directory).err
