"""Tests of the functions on arrays with streams, threads, signals and forks."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rayknit
import scenes
from conftest import ArrayLibrary


def compute_adjusted_poses():
    a = scenes.make_dense_arguments(40)
    rayknit.adjust_dense(*scenes.get_native_arguments(a))
    return a["poses"]


@pytest.mark.parametrize(
    "make_arguments, adjust",
    [(scenes.make_dense_arguments, rayknit.adjust_dense), (scenes.make_patch_arguments, rayknit.adjust_patches)],
)
def test_native_interface_recovers_poses_and_focal_length(library, make_arguments, adjust):
    start = make_arguments()
    start["intrinsics"][..., :2] *= 1.1
    a = library.from_numpy(start)
    free = library.from_numpy(np.arange(scenes.FRAME_COUNT) >= 2)
    options = dict(iterations=15, free_poses=free, refine_focal_length=True, absolute_damping=0, loss="huber")
    summary = adjust(*scenes.get_native_arguments(a), **options)
    poses, _, intrinsics = scenes.make_true_state()
    assert np.abs(library.to_numpy(a["poses"]) - poses).max() < 1e-4
    assert np.abs(library.to_numpy(a["intrinsics"]) - intrinsics).max() < 1e-2
    assert summary["failed_step"] is None and summary["costs"][15] < 1e-6 * summary["costs"][0]


def test_recovers_scale_and_shift_of_a_prior(library):
    poses, disps, _ = scenes.make_true_state()
    a = library.from_numpy(scenes.make_dense_arguments() | dict(poses=poses))
    prior, scale_shift = (
        library.from_numpy(2 * disps - 0.5),
        library.from_numpy(np.float32([[1, 0]] * scenes.FRAME_COUNT)),
    )
    options = dict(prior=prior, prior_scale_shift=scale_shift, prior_weight=1, structure_only=True, iterations=10)
    rayknit.adjust_dense(*scenes.get_native_arguments(a), **options)
    assert np.abs(library.to_numpy(scale_shift) - [0.5, 0.25]).max() < 1e-3


def test_a_baseline_sets_the_scale():
    poses, disps, intrinsics = scenes.make_true_state(1)
    y, x = np.indices(disps.shape[1:], np.float32)
    targets, edge = np.stack([x - 0.25 * intrinsics[0] * disps[0], y])[None], np.array([0])
    for option in (dict(baseline=0.25), dict(second_from_first=[-0.25, 0, 0, 0, 0, 0, 1])):
        actual = np.ones_like(disps)
        rayknit.adjust_dense(poses, actual, intrinsics, targets, np.ones_like(targets), edge, edge, **option)
        assert np.abs(actual - disps).max() < 1e-5


def test_an_argument_that_cannot_be_changed_in_place_raises():
    a = scenes.make_dense_arguments()
    a["intrinsics"].flags.writeable = a["targets"].flags.writeable = False
    rayknit.adjust_dense(*scenes.get_native_arguments(a))
    for changes, options, message in [
        ({}, dict(refine_focal_length=True), "intrinsics is changed in place, and is read-only"),
        (dict(disps=a["disps"].repeat(2, 2)[..., ::2]), {}, "disps is not contiguous"),
        (dict(poses=a["poses"].astype(">f4")), {}, "poses cannot be shared"),
        ({}, dict(free_poses=[1, 2]), "free_poses is int64, and must be bool"),
        ({}, dict(free_poses=[True]), "free_poses has 1 entries"),
        ({}, dict(free_poses=range(9)), "free_poses are the frames from 0 up to 9"),
        ({}, dict(loss="l2"), "`loss` is 'l2', and must be one of squared"),
    ]:
        with pytest.raises(ValueError, match=message):
            rayknit.adjust_dense(*scenes.get_native_arguments(a | changes), **options)


def test_concurrent_calls_and_thread_counts_give_equal_results():
    expected = compute_adjusted_poses()
    with ThreadPoolExecutor(4) as pool:
        assert all(
            np.array_equal(future.result(), expected)
            for future in [pool.submit(compute_adjusted_poses) for _ in range(16)]
        )
    for count in (3, 0):
        rayknit.set_threads(count)
        assert np.array_equal(compute_adjusted_poses(), expected)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_works_in_a_forked_worker():
    expected = compute_adjusted_poses()
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert all(np.array_equal(pool.apply_async(compute_adjusted_poses).get(60), expected) for _ in range(4))


def test_releases_the_gil_and_handles_sigint():
    a = scenes.make_dense_arguments(60)
    start = a["poses"].copy()

    def interrupt():
        while np.array_equal(a["poses"], start):
            time.sleep(0.001)
        os.kill(os.getpid(), signal.SIGINT)

    # If the call ignored the signal, KeyboardInterrupt would still be raised, but only after the last step.
    finished = []
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        finished.extend(
            map(
                lambda arguments: rayknit.adjust_dense(*arguments, iterations=100_000), [scenes.get_native_arguments(a)]
            )
        )
    assert not finished and np.isfinite(compute_adjusted_poses()).all()


@pytest.mark.parametrize("first, second", [("torch", "rayknit"), ("rayknit", "torch")])
def test_either_order_of_imports(first, second):
    ArrayLibrary("cpu")
    program = f"""import {first}, {second}
keys = torch.arange(9, device="cuda" if torch.cuda.is_available() else "cpu")
assert rayknit.neighbors(keys * 0, keys)[1][3] == 4 and (keys.float() @ keys.float()) == 204"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_does_not_import_pytorch():
    subprocess.run([sys.executable, "-c", "import sys, droid_backends; assert 'torch' not in sys.modules"], check=True)


def test_accepts_tensors_that_require_gradients():
    torch = ArrayLibrary("cpu").torch
    net = torch.ones((1, 2, 4, 4), requires_grad=True)
    assert rayknit.patchify(net, torch.ones((1, 3, 2)), 0).sum() == 24


def test_reads_a_tensor_slice_and_rejects_sparse_and_meta_tensors():
    torch = ArrayLibrary("cpu").torch
    keys = torch.tensor([9, 9, 3, 9, 1, 9, 2])[2::2]
    assert rayknit.neighbors(torch.zeros(3, dtype=torch.int64), keys)[1].tolist() == [-1, 2, 0]
    for unsupported in (keys.to_sparse(), keys.to("meta")):
        with pytest.raises(ValueError, match="key (cannot be shared|has the DLPack device type)"):
            rayknit.neighbors(keys, unsupported)


def test_names_an_argument_on_another_device():
    a = ArrayLibrary("cuda").from_numpy(scenes.make_dense_arguments())
    with pytest.raises(ValueError, match="jj is on the CPU, and poses is on cuda:0"):
        rayknit.adjust_dense(*scenes.get_native_arguments(a | dict(jj=a["jj"].cpu())))


def test_runs_on_the_current_stream():
    library = ArrayLibrary("cuda")
    torch, results = library.torch, []
    for stream in (torch.cuda.default_stream(), torch.cuda.Stream(), torch.cuda.Stream()):
        a = library.from_numpy(scenes.make_dense_arguments())
        disps = a["disps"].clone()
        a["disps"].zero_()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            # Work on any other stream would run before this copy, and read zeros.
            torch.cuda._sleep(100_000_000)
            a["disps"].copy_(disps)
            points = rayknit.iproj(a["poses"], a["disps"], a["intrinsics"])
            rayknit.adjust_dense(*scenes.get_native_arguments(a))
            results.append(np.concatenate([library.to_numpy(points).ravel(), library.to_numpy(a["disps"]).ravel()]))
    assert np.isfinite(results[0]).all() and all(np.array_equal(result, results[0]) for result in results)
