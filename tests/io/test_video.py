"""Video files as cameras and editors write them."""

import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from helpers import assert_same_ellipses, render_ellipses
from numpy.testing import assert_array_equal

import ellipsefit as ef
from ellipsefit.io.images import count_frames, iter_frames, read_frame
from ellipsefit.io.video import open_video_writer

PARAMS = [70.3, 50.6, 30, 22, 0.5]
GRAY = render_ellipses(PARAMS)
MOVING = [np.roll(GRAY, index, 1) for index in range(30)]


def write_video(path, frames, timestamps=None, codec="mpeg4", options=None, muxer_options=None, **attributes):
    with av.open(str(path), "w", options=muxer_options or {}) as container:
        stream = container.add_stream(codec, 25, options=options or {"qmax": "2"})
        stream.cctx.height, stream.cctx.width = frames[0].shape
        for name, value in ({"pix_fmt": "yuv420p"} | attributes).items():
            setattr(stream.cctx, name, value)
        for pixels, timestamp in zip(frames, timestamps or range(len(frames)), strict=True):
            frame = av.VideoFrame.from_ndarray(pixels, "gray16le" if pixels.dtype == np.uint16 else "gray")
            frame.pts = timestamp
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def read_times(path):
    return [frame.time for frame in iter_frames(path)]


def fit_first_frame(path):
    return ef.fit_mask(next(ef.read_frames(path))[..., 1] > 120)


@pytest.mark.parametrize("suffix", [".mp4", ".avi", ".mkv"])
def test_dropped_frames_keep_their_times(tmp_path, suffix):
    path = write_video(tmp_path / f"a{suffix}", [GRAY] * 4, [0, 1, 10, 50])
    assert read_times(path) == pytest.approx([0, 0.04, 0.4, 2]) and count_frames(path) == 4


@pytest.mark.parametrize(
    ("suffix", "codec"), [(".avi", "libx264"), (".avi", "mpeg4"), (".mpg", "mpeg2video"), (".mp4", "libx264")]
)
def test_times_with_b_frames(tmp_path, suffix, codec):
    path = write_video(tmp_path / f"a{suffix}", MOVING[:10], codec=codec, options={"bf": "2"})
    assert read_times(path) == pytest.approx(np.arange(10) / 25)


def test_written_video_keeps_its_times(tmp_path):
    with open_video_writer(tmp_path / "a.mp4", "") as append_frame:
        for time in (0, 0.04, 0.4, None):
            append_frame(np.zeros((33, 47, 3), np.uint8), time)
    assert read_times(tmp_path / "a.mp4") == pytest.approx([0, 0.04, 0.4, 0.44], abs=1e-3)


@pytest.mark.parametrize("suffix", [".mp4", ".avi", ".mkv", ".wmv"])
def test_a_truncated_video_is_an_error(tmp_path, suffix):
    frames = [GRAY + np.random.default_rng(seed).integers(0, 30, GRAY.shape, np.uint8) for seed in range(30)]
    path = write_video(
        tmp_path / f"a{suffix}", frames, muxer_options={"movflags": "faststart"} if suffix == ".mp4" else {}
    )
    assert len(read_times(path)) == 30
    with av.open(str(path)) as container:
        offsets = [packet.pos for packet in container.demux() if packet.size]
    for size in (offsets[20] + 999, offsets[20]):
        path.write_bytes(path.read_bytes()[:size])
        with pytest.raises(ef.EllipseFitError, match="truncated"):
            read_times(path)


def test_an_edit_list_is_not_a_truncation(tmp_path):
    path = write_video(tmp_path / "a.mp4", MOVING, codec="libx264", options={"g": "5"})
    content = bytearray(path.read_bytes())
    offset = content.rindex(b"elst") + 12
    struct.pack_into(">I", content, offset, struct.unpack_from(">I", content, offset)[0] // 2)
    path.write_bytes(content)
    assert len(read_times(path)) == count_frames(path) == 15


def test_bit_depth_is_preserved(tmp_path):
    pixels = GRAY + np.uint16(30000)
    assert_array_equal(
        ef.read_image(write_video(tmp_path / "a.mkv", [pixels], codec="ffv1", pix_fmt="gray16le")), pixels
    )


def test_pixel_aspect_ratio_is_removed(tmp_path):
    pixels = render_ellipses([60, 60, 40, 30, np.pi / 2])
    path = write_video(tmp_path / "a.mp4", [pixels], sample_aspect_ratio=Fraction(4, 3))
    assert_same_ellipses(fit_first_frame(path), [80.17, 60, 40, 40, 0], 0.2)


@pytest.mark.parametrize(
    ("matrix", "expected"),
    [
        ((-1, 0, 0, 1), GRAY[:, ::-1]),
        ((1, 0, 0, -1), GRAY[::-1]),
        ((-1, 0, 0, -1), np.rot90(GRAY, 2)),
        ((0, 1, -1, 0), np.rot90(GRAY, -1)),  # A phone in portrait orientation: clockwise.
        ((0, -1, 1, 0), np.rot90(GRAY)),
        ((0, 1, 1, 0), GRAY.T),
        ((0, -1, -1, 0), np.rot90(GRAY, 2).T),
    ],
)
def test_display_matrix(tmp_path, matrix, expected):
    path = write_video(tmp_path / "a.mp4", [GRAY])
    content, (a, b, c, d) = bytearray(path.read_bytes()), (value << 16 for value in matrix)
    struct.pack_into(">5i", content, content.index(b"tkhd") + 44, a, b, 0, c, d)
    path.write_bytes(content)
    assert abs(ef.read_image(path)[..., 1] - expected.astype(int)).mean() < 2


@pytest.mark.parametrize(("order", "first_row"), [("tff", 0), ("bff", 1)])
def test_interlaced_video_is_measured_in_its_first_field(tmp_path, order, first_row):
    pixels = np.roll(GRAY, 8, 1)
    pixels[first_row::2] = GRAY[first_row::2]
    options = {"crf": "10", "x264opts": f"{order}=1"}
    assert_same_ellipses(
        fit_first_frame(write_video(tmp_path / "a.mts", [pixels], codec="libx264", options=options)), PARAMS, 0.2
    )


@pytest.mark.parametrize(("code", "expected"), [(1, "bt709"), (2, None), (8, 1), (16, "pq"), (18, "hlg")])
def test_tone_curve_of_10_bit_video(tmp_path, code, expected):
    pixels = GRAY * np.uint16(257)
    frame = read_frame(
        write_video(tmp_path / "a.mp4", [pixels], codec="libx264", pix_fmt="yuv420p10le", color_trc=code)
    )
    assert frame.gamma == expected and abs(frame.pixels[..., 1] / pixels - 1).mean() < 0.01
