"""A drop-in replacement for the extension of DROID-SLAM (2021 and 2025 signatures), MegaSaM and HI-SLAM2, for PyTorch
and NumPy."""

from typing import Any

from rayknit import _core


def _check_argument_count(name: str, arguments: tuple[Any, ...], *allowed_counts: int) -> None:
    if len(arguments) not in allowed_counts:
        expected = " or ".join(map(str, allowed_counts))
        raise TypeError(f"{name}() takes {expected} positional arguments, not {len(arguments)}")


def _check_depth_only(value: Any) -> None:
    """Rejects a real number, which would otherwise count as true and keep every pose fixed."""
    if isinstance(value, float) or "float" in str(getattr(value, "dtype", "")):
        raise _core.InputError(
            f"depth_only, the 16th argument of ba(), is {value}, and must be a bool. ViPE's ba(), which has the float "
            "alpha there, is not supported: use rayknit.adjust_dense with prior_weight"
        )


def ba(*arguments: Any) -> list[Any]:
    """ba(poses, disps, intrinsics, [disps_sens,] targets, weights, eta, ii, jj, t0, t1, iterations, lm, ep,
    motion_only[, depth_only]) changes `poses` and `disps` in place, and returns the last steps [dx, dz].

    MegaSaM's signature has 28 arguments. After jj come Calib, CalibPose, CalibDepth, q_vec, Hs, vs, Eii, Eij, Cii, wi,
    t0, t1, iterations, model_id, lm, ep, motion_only, optimize_intrinsics and alpha. It returns [dx, dz, dI], and with
    `optimize_intrinsics` changes `intrinsics` too. The ten arrays from Calib to wi are recomputed from `targets` and
    `weights`, so their values are not read, and they may be None."""
    _check_argument_count("ba", arguments, 14, 15, 16, 28)
    if len(arguments) == 14:
        return _core._droid_ba(*arguments[:3], None, *arguments[3:], has_stereo_edges=False)
    if len(arguments) == 28:
        return _core._megasam_ba(*arguments[:9], arguments[9:19], *arguments[19:])
    if len(arguments) == 16:
        _check_depth_only(arguments[15])
    return _core._droid_ba(*arguments)


def pgba(*arguments: Any) -> list[Any]:
    """pgba(poses, disps, intrinsics, targets, weights, eta, Hsp, vsp, ii, jj, iip, jjp, t0, t1, lm, ep) is HI-SLAM2's
    step for similarity transforms [N, 8]. It changes `disps` in place but not `poses`, and returns [dx, dz].

    `Hsp` [4, P, 7, 7] and `vsp` [2, P, 7] are the normal equations of terms between the frames `iip` and `jjp`."""
    _check_argument_count("pgba", arguments, 16)
    return _core._pgba(*arguments)


def proj_trans(poses: Any, disps: Any, intrinsics: Any, targets: Any, weights: Any, ii: Any, jj: Any, /) -> list[Any]:
    """Returns [C, w]: the diagonal and the right-hand side of the disparities' normal equations. Each has a row of
    H * W values for each distinct frame of `ii`, in frame order. Only the first row of `intrinsics` is read."""
    return list(_core._proj_trans(poses, disps, intrinsics, targets, weights, ii, jj))


def covis_distance(poses: Any, disps: Any, intrinsics: Any, ii: Any, /) -> Any:
    """Returns for each frame `ii` the fraction of its pixels that project outside both frames ii - 1 and ii + 1."""
    return _core._covis_distance(poses, disps, intrinsics, ii)


def bi_inter(scales: Any, grids: Any, /) -> list[Any]:
    """Interpolates `scales` [M, h, w] bilinearly at `grids` [M, H, W, 2], x first. Returns the values [M, H, W] and
    their derivatives with respect to the scales, [M, H, W, h, w]."""
    return list(_core._bi_inter(scales, grids))


frame_distance = _core.frame_distance
iproj = _core.iproj


def projmap(poses: Any, disps: Any, intrinsics: Any, ii: Any, jj: Any, /) -> list[Any]:
    """Returns [coords, valid] of every pixel of frames `ii` in frames `jj`."""
    return list(_core.projmap(poses, disps, intrinsics, ii, jj))


def depth_filter(poses: Any, disps: Any, intrinsics: Any, ix: Any, thresh: Any, model_id: int = 0, /) -> Any:
    """Counts for each pixel of frames `ix` the consistent depths in the six neighbor frames that DROID-SLAM uses."""
    return _core.depth_filter(poses, disps, intrinsics, ix, thresh, (-1, -2, -3, 3, 4, 5), model_id)


def corr_index_forward(volume: Any, coords: Any, radius: int, /) -> list[Any]:
    """Returns [windows] of a correlation volume."""
    return [_core.sample_volume(volume, coords, radius)]


def corr_index_backward(volume: Any, coords: Any, grad: Any, radius: int, /) -> list[Any]:
    """Returns [the gradient of the volume]."""
    return [_core.sample_volume_backward(volume, coords, grad, radius)]


def _to_channels_first(*arrays: Any) -> list[Any]:
    """Returns views of the 2021 signature's fmap1, fmap2 and coords in the layout of the 2025 signature."""
    for name, array, rank in zip(("fmap1", "fmap2", "coords"), arrays, (4, 4, 5), strict=True):
        if (axis_count := getattr(array, "ndim", None)) != rank:
            raise _core.InputError(f"{name} must be an array with {rank} axes, but its ndim is {axis_count}")
    transposed = [array.swapaxes(-1, -2).swapaxes(-2, -3) for array in arrays]
    return [transposed[0][:, None], transposed[1][:, None], transposed[2]]


def altcorr_forward(*arguments: Any) -> list[Any]:
    """altcorr_forward(fmap1, fmap2, coords, [ii, jj,] radius) returns [windows]. Without indices, channels are last."""
    _check_argument_count("altcorr_forward", arguments, 4, 6)
    if len(arguments) == 6:
        return [_core.correlate(*arguments, scale=1 / 16)]
    fmap1, fmap2, coords = _to_channels_first(*arguments[:3])
    windows = _core.correlate(fmap1, fmap2, coords, None, None, arguments[3])
    batch_count, set_count, side, _, height, width = windows.shape
    return [windows.reshape(batch_count, set_count, side * side, height, width)]


def altcorr_backward(*arguments: Any) -> list[Any]:
    """altcorr_backward(fmap1, fmap2, coords, grad, [ii, jj,] radius) returns the gradients of `fmap1` and `fmap2`, and
    without indices also zeros for `coords`. As in the original, they lack the forward pass's factor of 1/16."""
    _check_argument_count("altcorr_backward", arguments, 5, 7)
    if len(arguments) == 7:
        fmap1, fmap2, coords, grad, ii, jj, radius = arguments
        return list(_core.correlate_backward(fmap1, fmap2, coords, ii, jj, grad, radius))
    fmap1, fmap2, coords = _to_channels_first(*arguments[:3])
    grad, radius = arguments[3:]
    side = 2 * radius + 1
    if getattr(grad, "ndim", None) != 5 or grad.shape[2] != side * side:
        raise _core.InputError(
            f"grad must have the shape of the forward pass's result, with {side * side} channels, "
            f"but its shape is {getattr(grad, 'shape', None)}"
        )
    grad = grad.reshape(*grad.shape[:2], side, side, *grad.shape[3:])
    gradients = _core.correlate_backward(fmap1, fmap2, coords, None, None, grad, radius)
    zeros = arguments[2] * 0
    zeros[...] = 0  # A coordinate may be NaN.
    return [*(gradient[:, 0].swapaxes(1, 2).swapaxes(2, 3) for gradient in gradients), zeros]
