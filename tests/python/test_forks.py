"""Tests of the signatures that MegaSaM and HI-SLAM2 add to droid_backends. The C++ tests compare their numerical
results with double-precision references."""

import numpy as np
import pytest

import droid_backends
import rayknit
import scenes
from scenes import FRAME_COUNT, HEIGHT, WIDTH

PIXEL_COUNT = HEIGHT * WIDTH


def select_arguments(arguments, names):
    return {name: arguments[name] for name in names.split()}


def make_megasam_arguments():
    a = scenes.make_dense_arguments()
    edge_count = len(a["ii"])
    shapes = dict(Calib=(1, 1, 1), CalibPose=(edge_count, 2, 1, 6), CalibDepth=(edge_count, PIXEL_COUNT, 1))
    shapes |= dict(q_vec=(1, 1), Hs=(4, edge_count, 6, 6), vs=(2, edge_count, 6))
    shapes |= dict.fromkeys(["Eii", "Eij"], (edge_count, 6, PIXEL_COUNT))
    shapes |= dict.fromkeys(["Cii", "wi"], (edge_count, PIXEL_COUNT))
    return (
        select_arguments(a, "poses disps intrinsics disps_sens targets weights eta ii jj")
        | {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
        | dict(t0=2, t1=FRAME_COUNT, iterations=1, model_id=2, lm=0.0, ep=1e-3)
        | dict(motion_only=False, optimize_intrinsics=True, alpha=np.float32(0.05))
    )


BLOCK_NAMES = ["Calib", "CalibPose", "CalibDepth", "q_vec", "Hs", "vs", "Eii", "Eij", "Cii", "wi"]


def make_pgba_arguments():
    """The terms set the step of each frame's log scale minus that of the previous frame to 0.1."""
    a = scenes.make_dense_arguments()
    iip, jjp = np.arange(FRAME_COUNT - 1), np.arange(1, FRAME_COUNT)
    hessians, gradients = np.zeros((4, 1, len(iip), 7, 7), np.float32), np.zeros((2, 1, len(iip), 7), np.float32)
    hessians[..., 6, 6] = np.reshape([1e4, -1e4, -1e4, 1e4], (4, 1, 1))
    gradients[..., 6] = np.reshape([-1e3, 1e3], (2, 1, 1))
    a |= dict(poses=np.pad(a["poses"], [(0, 0), (0, 1)], constant_values=1), Hsp=hessians, vsp=gradients)
    a |= dict(iip=iip, jjp=jjp, lm=0.0)
    return select_arguments(a, "poses disps intrinsics targets weights eta Hsp vsp ii jj iip jjp t0 t1 lm ep")


def make_proj_trans_arguments():
    return select_arguments(scenes.make_dense_arguments(), "poses disps intrinsics targets weights ii jj")


def make_covis_arguments():
    return select_arguments(scenes.make_dense_arguments(), "poses disps intrinsics ii")


def make_distance_arguments():
    return select_arguments(scenes.make_dense_arguments(), "poses disps intrinsics ii jj") | dict(beta=0.3, model_id=2)


def make_bi_inter_arguments():
    y, x = np.meshgrid(np.linspace(0, 1, HEIGHT), np.linspace(0, 2, WIDTH), indexing="ij")
    scales = np.arange(12, dtype=np.float32).reshape(2, 2, 3)
    return dict(scales=scales, grids=np.stack([np.stack([x, y], -1)] * 2).astype(np.float32))


def run_function(library, function, arguments):
    """Returns host copies of the results, and of the array arguments after the call."""
    a = library.from_numpy(arguments)
    results = function(*a.values())
    arrays = {name: library.to_numpy(a[name]) for name, value in arguments.items() if isinstance(value, np.ndarray)}
    if not isinstance(results, list):
        return library.to_numpy(results), arrays
    return [None if result is None else library.to_numpy(result) for result in results], arrays


def test_megasam_recovers_the_focal_length(library):
    true_poses, _, true_intrinsics = scenes.make_true_state()
    start = make_megasam_arguments()
    start["intrinsics"][:2] *= 1.1
    (dx, dz, focal_step), first = run_function(library, droid_backends.ba, start)
    assert (dx.shape, dz.shape, focal_step.shape) == ((4, 6), (FRAME_COUNT, PIXEL_COUNT), (1,))
    fx, fy, cx, cy = start["intrinsics"]
    change = 2 * cx * focal_step[0]
    assert np.allclose(first["intrinsics"], [fx + change, fy + change * fy / fx, cx, cy], rtol=0, atol=2e-6)
    a = library.from_numpy(start | dict.fromkeys(BLOCK_NAMES) | dict(ep=1e-6))
    for _ in range(20):
        droid_backends.ba(*a.values())
    assert np.abs(library.to_numpy(a["intrinsics"]) - true_intrinsics).max() < 1e-3
    assert np.abs(library.to_numpy(a["poses"]) - true_poses).max() < 1e-4


@pytest.mark.parametrize("motion_only", [False, True])
def test_megasam_step_without_relative_damping_equals_droid_slam(library, motion_only):
    changes = dict(disps_sens=scenes.make_true_state()[1], iterations=1, lm=0.0, motion_only=motion_only)
    (expected_dx, _), expected = run_function(library, droid_backends.ba, scenes.make_dense_arguments() | changes)
    # MegaSaM passes unread placeholders on the CPU, and motion_only overrides optimize_intrinsics.
    a = library.from_numpy(make_megasam_arguments() | changes | dict(optimize_intrinsics=motion_only))
    a |= dict.fromkeys(BLOCK_NAMES, np.empty(1))
    dx, dz, focal_step = droid_backends.ba(*a.values())
    assert np.array_equal(library.to_numpy(dx), expected_dx) and (dz is None) == motion_only and focal_step is None
    assert all(np.array_equal(library.to_numpy(a[name]), expected[name]) for name in ("poses", "disps", "intrinsics"))


def test_megasam_weights_the_prior_by_alpha(library):
    prior = np.full((FRAME_COUNT, HEIGHT, WIDTH), 0.9, np.float32)
    _, state = run_function(library, droid_backends.ba, make_megasam_arguments() | dict(disps_sens=prior, alpha=1e5))
    assert np.abs(state["disps"] - prior).max() < 1e-4


def test_megasam_changes_the_disparities_only_in_its_first_step(library):
    start = make_megasam_arguments() | dict(optimize_intrinsics=False)
    _, first = run_function(library, droid_backends.ba, start)
    _, second = run_function(library, droid_backends.ba, start | first)
    _, actual = run_function(library, droid_backends.ba, start | dict(iterations=2))
    assert np.array_equal(actual["poses"], second["poses"]) and not np.array_equal(first["poses"], second["poses"])
    assert np.array_equal(actual["disps"], first["disps"])
    assert run_function(library, droid_backends.ba, start | dict(iterations=0))[0] == [None, None, None]


def test_geometry_accepts_a_model_id(library):
    start = scenes.make_dense_arguments()
    a = library.from_numpy(start)
    thresholds = library.from_numpy(np.full(len(start["ii"]), 0.1, np.float32))
    for function, arguments in [
        (droid_backends.frame_distance, (a["ii"], a["jj"], 0.3)),
        (droid_backends.iproj, ()),
        (droid_backends.depth_filter, (a["ii"], thresholds)),
    ]:
        expected = library.to_numpy(function(a["poses"], a["disps"], a["intrinsics"], *arguments))
        for model_id, xi in [(0, []), (2, []), (1, [0]), (1, [0.5])]:
            intrinsics = library.from_numpy(np.float32([*start["intrinsics"], *xi]))
            actual = library.to_numpy(function(a["poses"], a["disps"], intrinsics, *arguments, model_id))
            assert np.allclose(actual, expected, rtol=0, atol=1e-5) == (xi != [0.5])


def test_ba_without_disps_sens_has_no_stereo_edges(library):
    start = scenes.make_dense_arguments()
    start["jj"][0] = start["ii"][0]
    without_edge = start | {name: start[name][1:] for name in ("ii", "jj", "targets", "weights")}
    expected = run_function(library, droid_backends.ba, without_edge)[1]["disps"]
    assert not np.array_equal(run_function(library, droid_backends.ba, start)[1]["disps"], expected)
    del start["disps_sens"]
    assert np.allclose(run_function(library, droid_backends.ba, start)[1]["disps"], expected, rtol=0, atol=1e-6)


def test_pgba_with_unit_scales_extends_the_rigid_step(library):
    start = make_pgba_arguments()
    rigid_arguments = scenes.make_dense_arguments() | dict(iterations=1, lm=0.0)
    (rigid_dx, rigid_dz), rigid = run_function(library, droid_backends.ba, rigid_arguments)
    (dx, dz), state = run_function(library, droid_backends.pgba, start)
    assert np.allclose(dx, np.column_stack([rigid_dx, [0.1, 0.2, 0.3, 0.4]]), rtol=0, atol=1e-5)
    assert np.allclose(dz, rigid_dz, rtol=0, atol=1e-5) and np.allclose(
        state["disps"], rigid["disps"], rtol=0, atol=1e-5
    )
    assert np.array_equal(state["poses"], start["poses"])
    no_terms = dict(Hsp=start["Hsp"][:, :, :0], vsp=start["vsp"][:, :, :0], iip=start["iip"][:0], jjp=start["jjp"][:0])
    assert not run_function(library, droid_backends.pgba, start | no_terms)[0][0][:, 6].any()


def test_pgba_warns_if_its_system_is_not_positive_definite(library):
    start = make_pgba_arguments()
    with pytest.warns(RuntimeWarning, match="pgba: the reduced pose system is not positive definite"):
        (dx, _), _ = run_function(library, droid_backends.pgba, start | dict(Hsp=-start["Hsp"]))
    assert not dx.any()


def test_proj_trans_gives_the_step_of_the_disparities(library):
    start = scenes.make_dense_arguments()
    kept = start["ii"] != 2
    start |= {name: start[name][kept] for name in ("ii", "jj", "targets", "weights")}
    (_, dz), _ = run_function(library, droid_backends.ba, start | dict(t0=0, t1=0, iterations=1, eta=start["eta"][:1]))
    # HI-SLAM2 passes its entire buffer of intrinsics, whose unused rows are zero.
    arguments = select_arguments(start, "poses disps intrinsics targets weights ii jj")
    arguments["intrinsics"] = np.pad(start["intrinsics"][None], [(0, 9), (0, 0)])
    (curvatures, gradients), state = run_function(library, droid_backends.proj_trans, arguments)
    assert curvatures.shape == gradients.shape == (FRAME_COUNT - 1, PIXEL_COUNT)
    assert np.abs(dz).max() > 0.01 and np.allclose(gradients / (curvatures + 1e-6), dz, rtol=0, atol=1e-6)
    assert all(np.array_equal(state[name], value) for name, value in arguments.items())
    no_edges = {name: start[name][:0] for name in ("ii", "jj", "targets", "weights")}
    assert run_function(library, droid_backends.proj_trans, arguments | no_edges)[0][0].shape == (0, PIXEL_COUNT)


def test_covis_distance_counts_pixels_outside_both_neighbors(library):
    # Relative to frame 1, the pixels move by 2.5 columns in frame 0 and by 4.5 in frame 2.
    poses = np.float32([[x, 0, 0, 0, 0, 0, 1] for x in (0.25, 0, 0.45)])
    arguments = make_covis_arguments() | dict(poses=poses, disps=np.ones((5, HEIGHT, WIDTH), np.float32))
    arguments |= dict(intrinsics=np.float32([10, 8, 5, 4]), ii=np.array([1, 0, 2]))
    assert np.allclose(run_function(library, droid_backends.covis_distance, arguments)[0], np.array([2, 3, 5]) / WIDTH)


def test_bi_inter_is_exact_for_linear_scales(library):
    start = make_bi_inter_arguments()
    (values, jacobians), _ = run_function(library, droid_backends.bi_inter, start)
    assert np.allclose(values, start["grids"] @ [1, 3] + np.reshape([0, 6], (2, 1, 1)))
    assert np.allclose(np.einsum("myxij,mij->myx", jacobians, start["scales"]), values)


def test_rejects_the_signatures_of_unsupported_forks(library):
    start = scenes.make_dense_arguments()
    a = library.from_numpy(start)
    # ViPE's 16th argument is a float.
    for alpha in (0.05, 0.0, 1.0, np.float32(0.05), library.from_numpy(np.float32([0.05]))):
        with pytest.raises(rayknit.InputError, match="depth_only, the 16th argument of ba.*ViPE"):
            droid_backends.ba(*a.values(), alpha)
    # DroidCalib has 17 arguments.
    with pytest.raises(TypeError, match="not 17"):
        droid_backends.ba(*a.values(), 0, True)
    assert np.array_equal(library.to_numpy(a["disps"]), start["disps"])
    droid_backends.ba(*a.values(), np.True_)
    assert np.array_equal(library.to_numpy(a["poses"]), start["poses"])


FUNCTIONS = {
    "ba": make_megasam_arguments,
    "pgba": make_pgba_arguments,
    "proj_trans": make_proj_trans_arguments,
    "covis_distance": make_covis_arguments,
    "bi_inter": make_bi_inter_arguments,
    "frame_distance": make_distance_arguments,
}

INVALID_VALUES = [
    ("ba", "model_id", lambda _: 0, "model_id is 0, and must be 2"),
    ("ba", "model_id", lambda _: 1, "model_id is 1"),
    ("ba", "alpha", lambda _: -1.0, "alpha is -1"),
    ("ba", "ep", lambda _: np.nan, "lm and ep are 0 and nan"),
    ("ba", "jj", lambda a: a + 1, r"jj\[\d+\] is 6"),
    ("pgba", "poses", lambda a: a[:, :7], r"poses has the shape \[6, 7\]"),
    ("pgba", "eta", lambda a: a[:4], "eta has 4 rows"),
    ("pgba", "ii", lambda a: a - 1, r"ii\[0\] is -1"),
    ("pgba", "iip", lambda a: a - 1, r"iip\[0\] is -1"),
    ("pgba", "jjp", lambda a: a + 1, r"jjp\[4\] is 6"),
    ("pgba", "t1", lambda _: 7, "t0 and t1 are 2 and 7"),
    ("proj_trans", "ii", lambda a: a + 1, r"ii\[\d+\] is 6"),
    ("covis_distance", "ii", lambda a: a + 1, r"ii\[\d+\] is 6"),
    ("bi_inter", "scales", lambda a: a[:, :0], "scales has no nodes"),
    ("frame_distance", "model_id", lambda _: 1, "intrinsics has the shape"),
    ("frame_distance", "model_id", lambda _: 3, "model_id is 3"),
]


@pytest.mark.parametrize("function, name, corrupt, message", INVALID_VALUES, ids=[case[3] for case in INVALID_VALUES])
def test_invalid_value_is_named_and_changes_nothing(library, function, name, corrupt, message):
    start = FUNCTIONS[function]()
    start[name] = corrupt(start[name])
    a = library.from_numpy(start)
    with pytest.raises(rayknit.InputError, match=message):
        getattr(droid_backends, function)(*a.values())
    for key, value in start.items():
        assert not isinstance(value, np.ndarray) or np.array_equal(library.to_numpy(a[key]), value)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_each_array_of_wrong_dtype_shape_or_device_is_named(library, function):
    start = FUNCTIONS[function]()
    a = library.from_numpy(start)
    for name, value in start.items():
        if not isinstance(value, np.ndarray):
            continue
        # eta is converted from any dtype.
        corrupted = [] if name == "eta" else [library.from_numpy(value.astype(np.float64))]
        if name not in ("disps", "ii", "iip", "scales"):
            corrupted.append(library.from_numpy(np.concatenate([value, value[..., :1]], -1)))
        corrupted.append(library.from_numpy(value[None, ..., None]))
        if library.name == "cuda":
            corrupted.append(a[name].cpu())
        for array in corrupted[: 1 if name == "eta" else None]:
            with pytest.raises(rayknit.InputError, match=rf"\b{name}\b"):
                getattr(droid_backends, function)(*(a | {name: array}).values())
