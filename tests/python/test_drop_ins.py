"""Tests of the drop-in modules' signatures, of fixed bugs of the originals, and of invalid input."""

import numpy as np
import pytest

import cuda_ba
import cuda_corr
import droid_backends
import rayknit
import scenes


def run_adjustment(library, arguments, **changes):
    """Returns host copies of the poses and the disparities after the adjustment."""
    a = library.from_numpy(arguments | changes)
    dense = "disps" in a
    (droid_backends.ba if dense else cuda_ba.forward)(*a.values())
    return library.to_numpy(a["poses"]), library.to_numpy(a["disps" if dense else "patches"])


def are_equal(first, second):
    return all(np.array_equal(a, b) for a, b in zip(first, second, strict=True))


def test_both_adjustments_recover_the_ground_truth(library):
    true_poses, true_disps, _ = scenes.make_true_state()
    poses, disps = run_adjustment(library, scenes.make_dense_arguments(), iterations=20)
    assert np.abs(poses - true_poses).max() < 1e-4 and np.abs(disps - true_disps).max() < 1e-3
    poses, patches = run_adjustment(library, scenes.make_patch_arguments(), iterations=20)
    assert np.abs(poses - true_poses).max() < 1e-4 and np.abs(patches[0, :, 2, 2, 0] - true_disps.ravel()).max() < 1e-3


def test_all_signatures_of_ba(library):
    start = scenes.make_dense_arguments()
    expected = run_adjustment(library, start)
    assert are_equal(
        run_adjustment(library, {key: value for key, value in start.items() if key != "disps_sens"}), expected
    )
    assert are_equal(run_adjustment(library, start, depth_only=False), expected)
    depth_only_state = run_adjustment(library, start, iterations=1, depth_only=True)
    assert are_equal(depth_only_state, (start["poses"], run_adjustment(library, start, iterations=1)[1]))
    with pytest.raises(TypeError, match="14 or 15 or 16"):
        droid_backends.ba(1, 2)


def test_both_signatures_of_forward(library):
    a = library.from_numpy(scenes.make_patch_arguments())
    values = list(a.values())
    cuda_ba.forward(*values[:9], -1, *values[9:], True)
    assert are_equal(
        (library.to_numpy(a["poses"]), library.to_numpy(a["patches"])),
        run_adjustment(library, scenes.make_patch_arguments()),
    )


def test_ba_returns_its_last_steps(library):
    start = scenes.make_dense_arguments()
    a = library.from_numpy(start | dict(iterations=1, eta=start["eta"][:1]))
    dx, dz = map(library.to_numpy, droid_backends.ba(*a.values()))
    assert dx.shape == (4, 6) and np.abs(dx).max() > 0.01
    assert np.allclose(start["disps"] + dz.reshape(start["disps"].shape), library.to_numpy(a["disps"]), atol=1e-7)
    assert droid_backends.ba(*(a | dict(iterations=0)).values()) == [None, None]
    assert droid_backends.ba(*(a | dict(motion_only=True, eta=None)).values())[1] is None


def test_eta_may_be_half_strided_shared_or_of_any_shape(library):
    start = scenes.make_dense_arguments()
    eta = np.full_like(start["eta"], 2**-10)
    expected = run_adjustment(library, start, eta=eta)
    for other in (eta.astype(np.float16), eta[0], eta.reshape(1, 6, -1)):
        assert are_equal(run_adjustment(library, start, eta=other), expected)
    a = library.from_numpy(start)
    droid_backends.ba(*(a | dict(eta=library.from_numpy(eta.repeat(2, 2))[..., ::2])).values())
    assert np.array_equal(library.to_numpy(a["disps"]), expected[1])


def test_ba_fixes_the_bugs_of_the_original(library):
    start = scenes.make_dense_arguments()
    # Frames from t1 on are fixed.
    poses, _ = run_adjustment(library, start, t1=4)
    assert np.array_equal(poses[4:], start["poses"][4:]) and not np.array_equal(poses[3], start["poses"][3])
    # A free pose without an edge does not change.
    kept = (start["ii"] != 5) & (start["jj"] != 5)
    edge_subset = {key: start[key][kept] for key in ("ii", "jj", "targets", "weights")}
    assert np.array_equal(
        run_adjustment(library, start, **edge_subset, motion_only=True, ep=0.0)[0][5], start["poses"][5]
    )
    # Without free poses, the disparities move.
    poses, disps = run_adjustment(library, start, t0=3, t1=3)
    assert np.array_equal(poses, start["poses"]) and np.abs(disps - start["disps"]).max() > 0.01
    empty = {key: value[:0] for key, value in edge_subset.items()}
    assert are_equal(run_adjustment(library, start, **empty, eta=start["eta"][:1]), (start["poses"], start["disps"]))


@pytest.mark.parametrize(
    "make_arguments, target, weight",
    [(scenes.make_dense_arguments, "targets", "weights"), (scenes.make_patch_arguments, "target", "weight")],
)
def test_a_nan_target_without_weight_is_ignored(library, make_arguments, target, weight):
    start = make_arguments()
    start[weight].flat[::7] = 0
    expected = run_adjustment(library, start)
    start[target].flat[::7] = np.nan
    assert are_equal(run_adjustment(library, start), expected)


def test_forward_raises_for_a_failed_step_with_the_state_intact(library):
    start = scenes.make_patch_arguments()
    a = library.from_numpy(start | dict(weight=-start["weight"]))
    with pytest.raises(RuntimeError, match="not positive definite"):
        cuda_ba.forward(*a.values())
    assert are_equal((library.to_numpy(a["poses"]), library.to_numpy(a["patches"])), (start["poses"], start["patches"]))


def test_forward_supports_strides(library):
    start = scenes.make_patch_arguments()
    expected = run_adjustment(library, start)
    a = library.from_numpy(start)
    for key in ("poses", "target", "weight", "intrinsics"):
        a[key] = library.from_numpy(start[key].swapaxes(1, 2).copy()).swapaxes(1, 2)
    a["kk"] = library.from_numpy(start["kk"].repeat(2))[::2]
    centers = library.from_numpy(start["patches"][..., :1, :1].copy())
    if library.torch:
        a["patches"] = centers.expand(start["patches"].shape)
    else:
        a["patches"] = np.lib.stride_tricks.as_strided(centers, start["patches"].shape, (*centers.strides[:3], 0, 0))
    cuda_ba.forward(*a.values())
    assert are_equal((library.to_numpy(a["poses"]), library.to_numpy(centers)), (expected[0], expected[1][..., :1, :1]))


def replace_last(value):
    return lambda array: np.append(array[:-1], value)


INVALID_INPUTS = [
    (scenes.make_dense_arguments, "poses", lambda a: a.astype(np.float64), "poses is float64, and must be float32"),
    (scenes.make_dense_arguments, "poses", lambda a: a[:, :6], r"poses has the shape \[6, 6\]"),
    (scenes.make_dense_arguments, "disps", lambda a: a.astype(np.float16), "disps is float16"),
    (scenes.make_dense_arguments, "disps", lambda a: a[0], "disps has 2 axes"),
    (scenes.make_dense_arguments, "disps", lambda a: a.tolist(), "disps is a list"),
    (scenes.make_dense_arguments, "intrinsics", lambda a: a[:3], "intrinsics has the shape"),
    (scenes.make_dense_arguments, "disps_sens", lambda a: a[:5], "disps_sens has the shape"),
    (scenes.make_dense_arguments, "targets", lambda a: a[1:], "targets has the shape"),
    (scenes.make_dense_arguments, "weights", lambda a: a[..., 1:], "weights has the shape"),
    (scenes.make_dense_arguments, "eta", lambda a: a[:4], "eta has 4 rows, and must have 1, or 6"),
    (scenes.make_dense_arguments, "eta", lambda a: a[:0], "eta has 0 rows"),
    (scenes.make_dense_arguments, "eta", lambda a: a[:, 1:], "eta has 528 elements"),
    (scenes.make_dense_arguments, "ii", lambda a: a.astype(np.int32), "ii is int32, and must be int64"),
    (scenes.make_dense_arguments, "ii", replace_last(6), r"ii\[23\] is 6"),
    (scenes.make_dense_arguments, "jj", replace_last(-1), r"jj\[23\] is -1"),
    (scenes.make_dense_arguments, "jj", lambda a: a[1:], "jj has the shape"),
    (scenes.make_dense_arguments, "t1", lambda a: 7, "t0 and t1 are 2 and 7"),
    (scenes.make_dense_arguments, "iterations", lambda a: -1, "iterations is -1"),
    (scenes.make_patch_arguments, "patches", lambda a: a[:, :, :2], "patches has the shape"),
    (scenes.make_patch_arguments, "target", lambda a: a[:, 1:], "target has the shape"),
    (scenes.make_patch_arguments, "lmbda", lambda a: a.repeat(2), "lmbda has 2 rows"),
    (scenes.make_patch_arguments, "kk", replace_last(594), r"kk\[2375\] is 594"),
    (
        scenes.make_patch_arguments,
        "kk",
        replace_last(0),
        r"ii\[2375\] is 5, but an earlier edge gives patch 0 the host 0",
    ),
    (scenes.make_patch_arguments, "t0", lambda a: -1, "t0 and t1"),
]


@pytest.mark.parametrize(
    "make_arguments, name, corrupt, message", INVALID_INPUTS, ids=[case[3] for case in INVALID_INPUTS]
)
def test_invalid_input_is_named_and_changes_nothing(library, make_arguments, name, corrupt, message):
    start = make_arguments()
    start[name] = corrupt(start[name])
    a = library.from_numpy(start)
    with pytest.raises(rayknit.InputError, match=message):
        (droid_backends.ba if "disps" in a else cuda_ba.forward)(*a.values())
    for key, value in start.items():
        assert not isinstance(value, np.ndarray) or np.array_equal(library.to_numpy(a[key]), value)


def test_other_operations_name_an_invalid_index(library):
    a, b = library.from_numpy(scenes.make_dense_arguments()), library.from_numpy(scenes.make_patch_arguments())
    state, invalid = (a["poses"], a["disps"], a["intrinsics"]), a["ii"] + 1
    features = library.from_numpy(np.ones((1, 6, 8, 3, 3), np.float16))
    coords = library.from_numpy(np.ones((1, len(invalid), 2, 3, 3), np.float32))
    for name, call in [
        ("ii", lambda: droid_backends.frame_distance(*state, invalid, a["jj"], 0.3)),
        ("jj", lambda: droid_backends.projmap(*state, a["ii"], invalid)),
        ("ix", lambda: droid_backends.depth_filter(*state, invalid, coords[0, :, 0, 0, 0])),
        ("kk", lambda: cuda_ba.reproject(b["poses"], b["patches"], b["intrinsics"], b["ii"], b["jj"], b["kk"] + 1)),
        ("jj", lambda: cuda_corr.forward(features, features, coords, a["ii"], invalid, 3)),
        ("ii", lambda: droid_backends.altcorr_forward(features, features, coords, invalid, a["jj"], 3)),
    ]:
        with pytest.raises(rayknit.InputError, match=rf"{name}\[\d+\] is \d+, which is out of range"):
            call()


def test_both_signatures_of_altcorr_agree(library):
    random = np.random.default_rng(0)
    fmap1, fmap2 = random.standard_normal((2, 3, 5, 6, 32), np.float32)
    coords = random.uniform(-1, 6, (3, 1, 5, 6, 2)).astype(np.float32)
    (old,) = droid_backends.altcorr_forward(*map(library.from_numpy, (fmap1, fmap2, coords)), 3)
    transposed = [np.moveaxis(array, -1, 1)[None].copy() for array in (fmap1, fmap2, coords[:, 0])]
    (new,) = droid_backends.altcorr_forward(*map(library.from_numpy, (*transposed, np.arange(3), np.arange(3))), 3)
    assert np.abs(library.to_numpy(old)).max() > 1
    assert np.array_equal(library.to_numpy(old).ravel(), 16 * library.to_numpy(new).ravel())


def test_no_edges_give_empty_results(library):
    a = library.from_numpy(scenes.make_dense_arguments())
    empty, features = a["ii"][:0], library.from_numpy(np.ones((1, 6, 8, 3, 3), np.float16))
    assert droid_backends.frame_distance(a["poses"], a["disps"], a["intrinsics"], empty, empty, 0.3).shape == (0,)
    assert cuda_ba.neighbors(empty, empty)[0].shape == (0,)
    coords = library.from_numpy(np.ones((1, 0, 2, 3, 3), np.float32))
    (windows,) = cuda_corr.forward(features, features, coords, empty, empty, 3)
    assert windows.shape == (1, 0, 7, 7, 3, 3)
    assert not library.to_numpy(cuda_corr.backward(features, features, coords, empty, empty, windows, 3)[1]).any()
