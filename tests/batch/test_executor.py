import multiprocessing
import pickle

import numpy as np
import pytest
from helpers import render_ellipses, run_python, save_image
from PIL import Image

import ellipsefit as ef
from ellipsefit.batch.prefetch import map_with_prefetch
from ellipsefit.cpus import count_usable_cores

RADII = range(15, 45, 2)


def render_disc(radius, shape=(120, 160)):
    return render_ellipses([80, 60, radius, radius, 0], shape)


def get_radii(results):
    return [round(ellipses.a[0]) for ellipses in results]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_detect_many_measures_a_reused_buffer_as_it_was_when_yielded(stub_engine, device, dtype):
    images, buffer = list(map(render_disc, RADII)), np.zeros((120, 160), dtype)

    def fill_buffer():
        for image in images:
            buffer[:] = image
            yield buffer

    assert get_radii(ef.Detector.load(device=device).detect_many(fill_buffer())) == list(RADII)


def test_gpu_batches_hold_consecutive_frames_of_one_shape(stub_engine):
    detector = ef.Detector.load(device="cuda")
    shapes = [(120, 160)] * 3 + [(130, 160)] * 2 + [(120, 160)]
    assert get_radii(detector.detect_many(map(render_disc, RADII[:6], shapes, strict=True))) == list(RADII[:6])
    assert sorted(detector.engine.batch_sizes) == [1, 2, 3]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_results_precede_the_error_of_a_later_image(stub_engine, device):
    results = ef.Detector.load(device=device).detect_many([render_disc(20), render_disc(30), "missing.png"])
    assert get_radii([next(results), next(results)]) == [20, 30]
    with pytest.raises(ef.EllipseFitError, match=r"missing\.png"):
        next(results)


@pytest.mark.parametrize("image", ["a.png", np.zeros((9, 9)), np.zeros((9, 9, 3)), Image.new("L", (9, 9))])
def test_detect_many_refuses_a_single_image(stub_engine, image):
    with pytest.raises(ef.EllipseFitError, match="got a single one"):
        ef.Detector.load().detect_many(image)


@pytest.mark.parametrize(("load", "max_pending"), [(0, 7), (0.4, 3), (2, 1)])
def test_prefetching_is_bounded_by_the_threads_and_the_load(load, max_pending):
    items = iter(range(100))
    results = map_with_prefetch(abs, items, thread_count=3, get_load=lambda _: load)
    assert next(results) == 0 and next(items) == max_pending


def test_the_core_count_honors_a_container_limit(monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 64)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # loky combines this limit with the cgroup quota.
    assert count_usable_cores.__wrapped__() == 1


def test_unpickling_reuses_the_last_detector():
    serialized = pickle.dumps(ef.Detector.load())
    assert pickle.loads(serialized) is pickle.loads(serialized)


def test_a_process_pool_shares_a_detector(tmp_path):
    paths = [save_image(tmp_path / f"{radius}.png", render_disc(radius)) for radius in (20, 30)]
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert get_radii(pool.map(ef.Detector.load().detect, paths)) == [20, 30]


def test_workers_give_equal_results_to_a_script_without_a_main_guard(tmp_path):
    script = """
import sys, time, numpy as np, ellipsefit as ef
from ellipsefit.batch import executor, workers
workers.count_usable_cores = lambda: 2
executor.WORKER_START_SECONDS = 0
print("started")
detector, image = ef.Detector.load(), ef.read_image(sys.argv[1])
def iter_images():
    yield from [image] * 20
    while not detector.executor.workers.is_ready:
        time.sleep(0.01)
    detector.executor.workers._function = None  # From here on, only a worker can detect.
    yield image
expected = detector.detect(image)
*_, last = detector.detect_many(iter_images())
print(len(last), np.array_equal(last.params, expected.params))
"""
    (tmp_path / "script.py").write_text(script)
    process = run_python(tmp_path / "script.py", save_image(tmp_path / "a.png", render_disc(30)), timeout=120)
    assert (process.stdout.split(), process.stderr) == (["started", "1", "True"], "")
