"""`ef.track` on rendered frames. The association itself is tested in test_association.py."""

from collections import Counter
from itertools import count, islice

import numpy as np
import pytest
from helpers import make_detector, render_ellipses
from PIL import Image, PngImagePlugin
from scipy.special import ndtr

import ellipsefit as ef
from ellipsefit.analysis.tracking.measurement import RowMeasurer
from ellipsefit.detection import following
from ellipsefit.detection.options import Options

# Each maps a frame index to {object: (x, y, radius)}.
SCENES = {
    "bounce": lambda t: {0: (20 + 6 * t, 12 + 16 * abs(t % 12 - 6), 7)},
    "stage shift": lambda t: {
        k: (22 + 48 * (k % 3) + 13 * (t > 5), 25 + 52 * (k // 3) + 10 * (t > 5), 9) for k in range(6)
    },
    "transit": lambda t: {0: (30, 30, 10)} | ({1: (24 * t - 56, 80, 10)} if 3 <= t <= 8 else {}),
    "division": lambda t: {0: (80, 60, 18)} if t < 4 else {k: (80 + k * (8 + 1.5 * t), 60, 14) for k in (-1, 1)},
}


def make_params(x, y, radius=12):
    return [x, y, radius, radius * 0.9, 0.3]


def render_video(frame_params, **options):
    return [render_ellipses(params, noise=2, seed=t, **options) for t, params in enumerate(frame_params)]


def track_rows(frames, **options):
    return ef.Ellipses.concatenate(list(ef.track(frames, **options)))


@pytest.mark.quality
@pytest.mark.parametrize(("radius", "offset"), [(9, 0), (12, 3)])
def test_no_track_grows_into_the_union_of_two_that_cross_slowly(radius, offset):
    paths = [[[x, y, radius, radius, 0] for x, y in ((66 + t / 4, 60), (94 - t / 4, 60 + offset))] for t in range(112)]
    results = list(ef.track(render_video(paths)))
    first, last = (
        rows.track_ids[np.argsort(rows.cx)].tolist() for rows in (results[0], results[-1][results[-1].valid])
    )
    assert len(first) == 2 and first == last[::-1]
    rows = ef.Ellipses.concatenate(results)
    assert np.nanmax(rows.a[np.isin(rows.track_ids, first)]) < 1.25 * radius


@pytest.mark.quality
@pytest.mark.parametrize("scene", SCENES)
def test_each_rendered_object_keeps_one_id(scene):
    frames = [{key: [x, y, r, r, 0] for key, (x, y, r) in SCENES[scene](t).items()} for t in range(12)]
    results = ef.track(render_video([list(objects.values()) for objects in frames], background=200, foreground=60))
    ids = {}
    for objects, rows in zip(frames, results, strict=True):
        for key, params in objects.items():
            ids.setdefault(key, []).extend(rows.track_ids[abs(rows.params - params)[:, :4].max(1) < 1.5].tolist())
    assert {key: len(values) for key, values in ids.items()} == Counter(key for objects in frames for key in objects)
    assert all(len(set(values)) == 1 for values in ids.values())


def test_an_object_that_is_in_one_frame_is_reported_as_detected():
    frames = render_video([[make_params(30, 30), *[make_params(110, 80)] * (t == 5)] for t in range(8)])
    expected, rows = ef.detect(frames[5], objects=True), list(ef.track(frames))[5]
    assert len(expected) == 2
    order = np.argsort(-rows.scores)
    np.testing.assert_allclose(rows.params[order], expected.params, atol=1e-4)
    np.testing.assert_allclose(rows.std[order], expected.std, rtol=1e-3)


@pytest.mark.parametrize("options", [{}, {"top": 1}, {"at": (20, 40)}])
def test_a_fast_object_is_measured_in_every_frame(options):
    rows = track_rows(render_video([make_params(20 + 45 * t, 40, 9) for t in range(8)], shape=(80, 360)), **options)
    assert rows.track_ids.tolist() == [1] * 8
    assert rows.cx == pytest.approx(20 + 45 * np.arange(8), abs=0.2)


def test_a_gap_is_flagged_and_no_neighbor_fills_it():
    gap = range(20, 28)
    paths = [[make_params(82, 60, 11), *[make_params(50 + t / 20, 60)] * (t not in gap)] for t in range(36)]
    rows = track_rows(render_video(paths), at=(50, 60))
    assert rows.track_ids.tolist() == [1] * 36
    assert rows["status"].tolist() == ["missing" if t in gap else "seen" for t in range(36)]
    assert abs(rows.cx - 50 - np.arange(36) / 20)[rows.valid].max() < 0.3


@pytest.mark.parametrize("blank_index", [0, 1])
def test_the_object_at_a_point_survives_a_blank_frame_at_the_start(blank_index):
    rows = track_rows(render_video([[] if t == blank_index else make_params(150, 60) for t in range(7)]), at=(150, 60))
    assert rows.valid.tolist() == rows.at_border.tolist() == [t != blank_index for t in range(7)]


def test_at_selects_the_ellipse_that_detect_gives():
    frames = render_video([make_params(80, 60, 50)] * 3)
    frames = [np.where(render_ellipses(make_params(70, 60), blur=0) > 120, 60, frame) for frame in frames]
    for point in ((70, 60), (105, 60)):
        expected = ef.detect(frames[0], at=point, top=1, objects=True)
        assert track_rows(frames, at=point).diameter == pytest.approx(expected.diameter[0], abs=0.2)


@pytest.mark.quality
def test_a_half_hidden_object_is_flagged():
    frames = render_video([make_params(80, 60, 25)] * 40, background=180, foreground=40)
    frames[35][:60] = 130
    assert np.flatnonzero(~track_rows(frames, top=1).valid).tolist() == [35]


@pytest.mark.parametrize("options", [{}, {"top": 1}])
def test_tracks_can_be_circles(options):
    rows = track_rows(render_video([make_params(50 + t, 60) for t in range(6)]), circles=True, **options)
    assert len(rows) == 6 and (rows.a == rows.b).all()


@pytest.mark.parametrize("options", [{}, {"top": 1}])
@pytest.mark.parametrize("is_declared", [False, True])
def test_sizes_are_measured_in_linear_intensity_as_by_detect(tmp_path, options, is_declared):
    (y, x), info, gamma = np.indices((120, 160)), PngImagePlugin.PngInfo(), None if is_declared else "srgb"
    info.add(b"sRGB", b"\0")
    for t in range(6):
        intensity = 0.03 + 0.7 * ndtr((28 - np.hypot(x - 70 - t, y - 60)) / 1.5)
        values = 255 * (1.055 * intensity ** (1 / 2.4) - 0.055) + np.random.default_rng(t).normal(0, 1, x.shape)
        Image.fromarray(values.round().astype(np.uint8)).save(
            tmp_path / f"{t}.png", pnginfo=info if is_declared else None
        )
    expected = ef.detect(tmp_path / "5.png", gamma=gamma).diameter[0]
    assert expected == pytest.approx(56, abs=0.15)
    assert track_rows(tmp_path, gamma=gamma, **options).diameter == pytest.approx([expected] * 6, abs=0.05)


@pytest.mark.parametrize(("correction", "weight", "expected"), [(0, 0, 19.4), (-0.2, 0.5, 19.6), (-0.2, 1, 19.8)])
def test_an_edge_correction_is_blended_with_the_recent_ones_by_its_weight(correction, weight, expected):
    measurer = RowMeasurer(following.RimFollower(ef.Detector.load().engine, Options()), is_selection=True)
    for values in [(-0.6, 1), (-0.6, 1), (correction, weight)]:
        ellipses = ef.Ellipses.from_params([50, 50, 20 + values[0], 20 + values[0], 0])
        measurer._smooth_corrections(np.array([1]), following.Measurement(ellipses, *np.array(values)[:, None]))
    assert ellipses.params[0, 2:4] == pytest.approx([expected] * 2)


def test_top_selects_the_most_stable_object_and_rarely_detects(monkeypatch):
    detector, calls = ef.Detector.load(), []
    detect_frames = detector.engine.detect_frames
    monkeypatch.setattr(
        detector.engine, "detect_frames", lambda *arguments: calls.append(1) or detect_frames(*arguments)
    )
    frames = render_video([[make_params(40, 60), *[make_params(110, 60, 20)] * (t % 8 < 4)] for t in range(8)]) * 15
    assert track_rows(frames, top=1, model=detector).cx == pytest.approx([40] * 120, abs=0.3)
    assert len(calls) < 15


@pytest.mark.parametrize("options", [{}, {"at": (40, 60)}])
def test_an_iterator_is_not_read_ahead_and_may_reuse_its_buffer(options):
    buffer, indices = np.zeros((120, 160), np.uint8), []

    def iterate_frames():
        for t in count():
            indices.append(t)
            buffer[:] = render_ellipses(make_params(40 + t, 60), noise=2, seed=t)
            yield buffer

    for t, rows in enumerate(islice(ef.track(iterate_frames(), **options), 5)):
        assert indices[-1] == t and rows.cx == pytest.approx([40 + t], abs=0.1)


def test_reading_ahead_does_not_change_the_rows():
    frames = render_video([make_params(80 + 30 * np.sin(t / 5), 60, 18 + t / 10) for t in range(24)])
    batched, sequential = (track_rows(source, at=(80, 60)) for source in (frames, iter(frames)))
    assert batched.valid.all()
    np.testing.assert_allclose(batched.params[:, :4], sequential.params[:, :4], atol=0.02)


@pytest.mark.parametrize("settings", [{"refinement": "none"}, {"scale": 0.5, "margin": 8}])
def test_other_model_settings_and_a_change_of_frame_size(settings):
    frames = render_video([make_params(90 + t, 70, 24) for t in range(6)])
    frames[3:] = [frame[:, :150].astype(np.float32) for frame in frames[3:]]
    rows = track_rows(frames, top=1, model=make_detector(**settings))
    assert rows.cx == pytest.approx(90 + np.arange(6), abs=1)


def test_an_object_that_leaves_the_mask_is_no_longer_measured():
    mask = np.indices((120, 160))[1] < 55
    rows = track_rows(render_video([make_params(40 + 4 * t, 60) for t in range(7)]), mask=mask)
    assert rows.valid.tolist() == [True] * 4 + [False] * 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"at": (5, 5)}, "no object lies"),
        ({"at": (5, 5), "top": 1}, "does not go"),
        ({"top": 0}, "top"),
        ({"tops": 1}, r"track\(\) has no keyword"),
    ],
)
def test_invalid_options_are_refused(options, message):
    with pytest.raises(ef.EllipseFitError, match=message):
        list(ef.track([render_ellipses(make_params(80, 60))] * 2, **options))
