"""Compares the drop-in modules with recorded outputs of the originals, at the tolerances supplied with that data."""

import warnings

import numpy as np
import pytest

import cuda_ba
import cuda_corr
import droid_backends


def get_arguments(a, names):
    return [a[name] for name in names.split()]


def run_dense_ba(a):
    names = "poses disps intrinsics disps_sens targets weights eta ii jj t0 t1 iterations lm ep motion_only"
    dx, dz = droid_backends.ba(*get_arguments(a, names))
    return {"poses": a["poses"], "disps": a["disps"], "dx": dx, "dz": dz}


def run_patch_ba(a):
    names = "poses patches intrinsics target weight lmbda ii jj kk PPF t0 t1 iterations eff_impl"
    assert cuda_ba.forward(*get_arguments(a, names)) == []
    return a


def name_results(names, values):
    return dict(zip(names.split(), values, strict=True))


OPERATIONS = {
    "dense_ba": run_dense_ba,
    "patch_ba": run_patch_ba,
    "frame_distance": lambda a: {
        "dist": droid_backends.frame_distance(*get_arguments(a, "poses disps intrinsics ii jj beta"))
    },
    "projmap": lambda a: name_results(
        "coords valid", droid_backends.projmap(*get_arguments(a, "poses disps intrinsics ii jj"))
    ),
    "depth_filter": lambda a: {
        "count": droid_backends.depth_filter(*get_arguments(a, "poses disps intrinsics ix thresh"))
    },
    "iproj": lambda a: {"points": droid_backends.iproj(*get_arguments(a, "poses disps intrinsics"))},
    "reproject": lambda a: {"coords": cuda_ba.reproject(*get_arguments(a, "poses patches intrinsics ii jj kk"))},
    "neighbors": lambda a: name_results("prev next", cuda_ba.neighbors(*get_arguments(a, "group key"))),
    "solve_system": lambda a: name_results(
        "delta", cuda_ba.solve_system(*get_arguments(a, "J_i J_j ii jj res ep lm freen"))
    ),
    "corr_index": lambda a: name_results(
        "corr volume_grad",
        droid_backends.corr_index_forward(*get_arguments(a, "volume coords radius"))
        + droid_backends.corr_index_backward(*get_arguments(a, "volume coords grad radius")),
    ),
    "altcorr": lambda a: name_results(
        "corr fmap1_grad fmap2_grad coords_grad",
        droid_backends.altcorr_forward(*get_arguments(a, "fmap1 fmap2 coords radius"))
        + droid_backends.altcorr_backward(*get_arguments(a, "fmap1 fmap2 coords grad radius")),
    ),
    "altcorr_indexed": lambda a: name_results(
        "corr fmap1_grad fmap2_grad",
        droid_backends.altcorr_forward(*get_arguments(a, "fmap1 fmap2 coords ii jj radius"))
        + droid_backends.altcorr_backward(*get_arguments(a, "fmap1 fmap2 coords grad ii jj radius")),
    ),
    "patch_corr": lambda a: name_results(
        "corr fmap1_grad fmap2_grad",
        cuda_corr.forward(*get_arguments(a, "fmap1 fmap2 coords ii jj radius"))
        + cuda_corr.backward(*get_arguments(a, "fmap1 fmap2 coords ii jj grad radius")),
    ),
    "patchify": lambda a: name_results(
        "patches net_grad",
        cuda_corr.patchify_forward(*get_arguments(a, "net coords radius"))
        + cuda_corr.patchify_backward(*get_arguments(a, "net coords grad radius")),
    ),
}

# The first key that is a prefix of "case.result" applies.
TOLERANCES = {
    "dense_ba_near_plane": 3e-4,
    "dense_ba": 2e-5,
    "frame_distance": 2e-5,
    "iproj": 2e-5,
    "projmap.valid": 0,
    "depth_filter": 0,
    "neighbors": 0,
    "patchify.patches": 0,
    "patch_ba_masks.poses": 1e-3,
    "patch_ba_masks": 1e-2,
    "patch_ba": 2e-4,
    "reproject": 2e-4,
    "solve_system": 1e-6,
    "": 1e-4,
}


def get_tolerance(label, expected):
    if expected.dtype == np.float16:
        return 0.01 * float(np.abs(expected).max())
    if label == "projmap.coords":
        return 1e-4 + 5e-5 * np.abs(expected)
    return next(value for start, value in TOLERANCES.items() if label.startswith(start))


@pytest.mark.parametrize("operation", OPERATIONS)
def test_small_cases(shared_data, library, operation):
    files = {path.stem: dict(np.load(path)) for path in (shared_data / "golden" / "slam").glob("*.npz")}
    assert {str(file["op"]) for file in files.values()} == set(OPERATIONS)
    for case, file in files.items():
        if file["op"] != operation:
            continue
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            results = OPERATIONS[operation](
                {key[3:]: library.from_numpy(file[key]) for key in file if key.startswith("in_")}
            )
        assert len(caught) == (case == "dense_ba_not_definite")
        for key in (key[4:] for key in file if key.startswith("out_")):
            result, expected = library.to_numpy(results[key]), file[f"out_{key}"]
            assert (result.shape, result.dtype) == (expected.shape, expected.dtype), (case, key)
            error = np.abs(result.astype(float) - expected)
            assert (error <= get_tolerance(f"{case}.{key}", expected)).all(), (case, key, error.max())


LARGE_CASE_TOLERANCES = {
    "dense-frontend": 2e-5,
    "dense-filler": 2e-5,
    "dense-global-250": 5e-5,
    "dense-global-1000": 1e-4,
    "patch-window": 2e-5,
    "patch-global": 5e-4,
}


# PyTorch on the CPU runs the same kernels as NumPy, and the small cases test its conversions.
@pytest.mark.parametrize("library", ["numpy", "cuda"], indirect=True)
@pytest.mark.parametrize("preset", LARGE_CASE_TOLERANCES)
def test_large_cases(shared_data, presets, library, preset):
    golden = np.load(shared_data / "golden" / "slam-large" / f"{preset}.npz")
    arrays = library.from_numpy(presets[preset](0))
    frame_count = arrays["t1"]
    if preset.startswith("dense"):
        run_dense_ba(arrays)
        poses, disparities = library.to_numpy(arrays["poses"]), library.to_numpy(arrays["disps"])[:frame_count].ravel()
    else:
        run_patch_ba(arrays)
        poses = library.to_numpy(arrays["poses"])[0]
        disparities = library.to_numpy(arrays["patches"])[0, : frame_count * arrays["PPF"], 2, 1, 1]
    errors = [
        np.abs(poses[:frame_count] - golden["exact_poses"]).max(),
        np.abs(disparities[:: golden["stride"]] - golden["exact_disps"]).max(),
    ]
    print(preset, errors)
    assert all(error <= LARGE_CASE_TOLERANCES[preset] for error in errors)
