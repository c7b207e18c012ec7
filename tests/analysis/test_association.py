"""The tracker on given ellipses, without images or networks."""

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from ellipsefit.analysis.tracking.association import UNMATCHED, UNMATCHED_COST, Pairs, solve_assignment
from ellipsefit.analysis.tracking.tracker import Tracker
from ellipsefit.analysis.tracking.tracks import MAX_GAP, Observations


def make_observations(circles, coverage=1.0, classes=""):
    params = np.reshape(circles, (-1, 3))[:, [0, 1, 2, 2, 2]] * [1.0, 1, 1, 1, 0]
    count = len(params)
    return Observations(params, np.full(count, 0.9), np.full(count, coverage), np.full(count, classes, object))


def track_circles(frames, image_shape=(2000, 2000), noise=0.05):
    """Track frames of {key: (x, y, radius)}, in shuffled order. Return each key's track id in each of its frames."""
    tracker, rng, ids = Tracker(), np.random.default_rng(0), {}
    for circles in frames:
        keys = [list(circles)[index] for index in rng.permutation(len(circles))]
        values = np.reshape([circles[key] for key in keys], (-1, 3)) + rng.normal(0, noise, (len(keys), 3))
        rows = tracker.update_with_detections(make_observations(values), image_shape)
        for index, key in enumerate(keys):
            ids.setdefault(key, []).append(rows.ids[rows.detection_index == index].item())
    return ids


def assert_one_id_each(ids):
    assert {key: len(set(values)) for key, values in ids.items()} == dict.fromkeys(ids, 1)
    assert len({values[0] for values in ids.values()}) == len(ids) > 0


def make_lattice(rng, jitter=8):
    centers = 300 + 60 * np.indices((4, 3)).reshape(2, -1).T + rng.uniform(-jitter, jitter, (12, 2))
    return np.column_stack([centers, rng.uniform(8, 10, 12)])


@pytest.mark.parametrize("seed", range(5))
def test_assignment_cost_equals_that_of_the_dense_solver(seed):
    rng = np.random.default_rng(seed)
    costs, is_gated = rng.uniform(0, 0.9, (12, 9)), rng.random((12, 9)) < 0.25
    matches, total = solve_assignment(Pairs(*np.nonzero(is_gated), costs[is_gated]), np.zeros(12, int), 9)
    dense = np.hstack([np.where(is_gated, costs, 1e3), np.full((12, 12), UNMATCHED_COST)])
    assert total == pytest.approx(dense[linear_sum_assignment(dense)].sum())
    assert np.bincount(matches[matches != UNMATCHED]).max() == 1


@pytest.mark.parametrize("radii_per_frame", [2, 5, 6, 12])
@pytest.mark.parametrize("has_stationary_object", [False, True])
def test_a_fast_object_keeps_its_id(radii_per_frame, has_stationary_object):
    others = {"stationary": (200, 100, 8)} if has_stationary_object else {}
    assert_one_id_each(track_circles([{0: (20 + 8 * radii_per_frame * t, 40 + 3 * t, 8), **others} for t in range(12)]))


@pytest.mark.parametrize("speed", [8, 16, 40])
@pytest.mark.parametrize("phase", [0, 0.3, 0.5])
def test_a_bouncing_object_keeps_its_id(speed, phase):
    assert_one_id_each(track_circles([{0: (20 + 6 * t, 8 + speed * abs((t + phase) % 12 - 6), 7)} for t in range(30)]))


def test_random_walks_keep_their_ids():
    steps = np.random.default_rng(0).normal(0, 9, (40, 6, 2))
    positions = 300 + 250 * np.indices((3, 2)).reshape(2, -1).T + steps.cumsum(0)
    assert_one_id_each(track_circles([{key: (*xy, 8) for key, xy in enumerate(frame)} for frame in positions]))


@pytest.mark.parametrize("shift", [(12.8, 9.6), (-20, 5), (0, 45), (130, -90)])
@pytest.mark.parametrize("shift_frame", [1, 5])
def test_a_stage_shift_changes_no_id(shift, shift_frame):
    circles = make_lattice(np.random.default_rng(0))
    frames = [
        dict(enumerate(circles + [0.3 * t, 0, 0] + np.array([*shift, 0]) * (t >= shift_frame))) for t in range(10)
    ]
    assert_one_id_each(track_circles(frames))


def test_a_stage_shift_moves_an_unobserved_object_but_not_dust():
    circles = make_lattice(np.random.default_rng(0))
    frames = [dict(enumerate(circles + np.array([40, 0, 0]) * (t >= 5))) | {"dust": (100, 100, 9)} for t in range(10)]
    for frame in frames[4:7]:
        del frame[11]
    assert_one_id_each(track_circles(frames))


def test_camera_shake_changes_no_id():
    rng = np.random.default_rng(1)
    circles = make_lattice(rng)
    assert_one_id_each(
        track_circles([dict(enumerate(circles + rng.uniform(-14, 14, 3) * [1, 1, 0])) for _ in range(30)])
    )


@pytest.mark.parametrize(("speed", "spacing"), [(24, 216), (24, 55), (45, 100), (70, 290)])
def test_each_object_on_a_conveyor_gets_its_own_id(speed, spacing):
    frames = []
    for t in range(40):
        positions = {key: speed * t - spacing * key for key in range(60)}
        frames.append({"stationary": (30, 30, 10)} | {key: (x, 80, 10) for key, x in positions.items() if 0 < x < 300})
    assert_one_id_each(track_circles(frames, (120, 300)))


@pytest.mark.parametrize("daughter_radius", [12, 14, 15.3, 15.5, 16])
@pytest.mark.parametrize("speed", [0.5, 2, 5])
def test_each_daughter_of_a_division_keeps_one_id(daughter_radius, speed):
    frames = [{"parent": (500, 80, 20)}] * 8
    for offset in daughter_radius + speed * np.arange(30):
        frames.append({"left": (500 - offset, 80, daughter_radius), "right": (500 + offset, 80, daughter_radius)})
    ids = track_circles(frames)
    del ids["parent"]
    assert_one_id_each(ids)


def test_ids_survive_a_crossing_with_missed_detections():
    frames = [{0: (20 + 2 * t, 55, 12)} | ({1: (140 - 2 * t, 60, 12)} if abs(t - 30) > 4 else {}) for t in range(60)]
    assert_one_id_each(track_circles(frames))


@pytest.mark.parametrize("successor", [(300, 100, 10), (110, 100, 20)])
def test_a_distant_or_dissimilar_object_does_not_inherit_an_id(successor):
    assert_one_id_each(track_circles([{0: (100, 100, 10)}] * 10 + [{1: successor}] * 10))


def test_a_track_keeps_its_class():
    tracker = Tracker()
    for name in "aaab":
        rows = tracker.update_with_detections(make_observations([50, 50, 10], classes=name), (100, 100))
    assert (rows.classes.tolist(), rows.status.tolist()) == (["a", "b"], ["missing", "seen"])


@pytest.mark.parametrize(("speed", "is_selected", "expected"), [(0, False, MAX_GAP), (9, False, 1), (0, True, 80)])
def test_an_unobserved_track_ends_at_the_border_or_after_the_maximum_gap(speed, is_selected, expected):
    tracker = Tracker()
    tracker.selected_ids = [1] if is_selected else []
    for t in range(5):
        tracker.update_with_detections(make_observations([50 + speed * t, 50, 10]), (100, 100))
    frames = [tracker.update_with_detections(make_observations([]), (100, 100)) for _ in range(80)]
    assert [status for rows in frames for status in rows.status] == ["missing"] * expected


def test_a_half_occluded_rim_is_hidden():
    tracker = Tracker()
    frames = [tracker.update_with_detections(make_observations([50, 50, 10], c), (100, 100)) for c in (1, 1, 1, 0.5, 1)]
    assert [rows.status[0] for rows in frames] == ["seen", "seen", "seen", "hidden", "seen"]
    assert np.isnan(frames[3].params).all()


def test_the_refiner_sustains_an_undetected_track_for_a_limited_time():
    tracker, rim = Tracker(), make_observations([50, 50, 10])
    tracker.update_with_detections(rim, (100, 100))
    frames = [tracker.update_with_detections(make_observations([]), (100, 100), lambda _: rim) for _ in range(10)]
    assert [rows.status.tolist() for rows in frames] == [["seen"]] * 4 + [[]] * 6
