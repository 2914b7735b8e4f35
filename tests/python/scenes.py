"""Small problems with known solutions, in the layouts of DROID-SLAM and DPVO."""

import numpy as np

import rayknit

FRAME_COUNT, HEIGHT, WIDTH = 6, 9, 11


def make_true_state(frame_count=FRAME_COUNT):
    random = np.random.default_rng(0)
    poses = np.hstack([random.uniform(-0.2, 0.2, (frame_count, 3)), random.uniform(-0.03, 0.03, (frame_count, 3))])
    poses = np.hstack([poses, np.sqrt(1 - (poses[:, 3:] ** 2).sum(1, keepdims=True))]).astype(np.float32)
    return poses, random.uniform(0.4, 0.8, (frame_count, HEIGHT, WIDTH)).astype(np.float32), np.float32([10, 11, 5, 4])


def make_dense_arguments(frame_count=FRAME_COUNT):
    """Returns the arguments of droid_backends.ba. The first two poses are true and fixed."""
    poses, disps, intrinsics = make_true_state(frame_count)
    ii, jj = np.array([(i, j) for i in range(frame_count) for j in range(frame_count) if 0 < abs(i - j) < 4]).T.copy()
    targets = np.moveaxis(rayknit.projmap(poses, disps, intrinsics, ii, jj)[0][..., :2], -1, 1).copy()
    poses[2:, :3] += 0.02
    arrays = dict(poses=poses, disps=disps * np.float32(1.05), intrinsics=intrinsics, disps_sens=np.zeros_like(disps))
    arrays |= dict(targets=targets, weights=np.ones_like(targets), eta=np.full_like(disps, 1e-6), ii=ii, jj=jj)
    return arrays | dict(t0=2, t1=frame_count, iterations=2, lm=1e-4, ep=1e-3, motion_only=False)


def make_patch_arguments():
    """Returns the same problem as arguments of the 2022 cuda_ba.forward, with a patch for each pixel."""
    arguments, pixel_count = make_dense_arguments(), HEIGHT * WIDTH
    y, x = np.indices((FRAME_COUNT, HEIGHT, WIDTH), np.float32)[1:]
    cells = np.stack([x, y, arguments["disps"]], -1).reshape(1, -1, 3, 1, 1).repeat(3, 3).repeat(3, 4)
    target = np.moveaxis(arguments["targets"], 1, -1).reshape(1, -1, 2)
    ii, jj = arguments["ii"].repeat(pixel_count), arguments["jj"].repeat(pixel_count)
    arrays = dict(
        poses=arguments["poses"][None], patches=cells, intrinsics=np.tile(arguments["intrinsics"], (1, FRAME_COUNT, 1))
    )
    arrays |= dict(target=target, weight=np.ones_like(target), lmbda=np.float32([1e-4]), ii=ii, jj=jj)
    return arrays | dict(kk=ii * pixel_count + np.arange(len(ii)) % pixel_count, t0=2, t1=FRAME_COUNT, iterations=2)


def get_native_arguments(arguments):
    """Returns the positional arguments of rayknit.adjust_dense or rayknit.adjust_patches."""
    names = (
        "poses disps intrinsics targets weights ii jj"
        if "disps" in arguments
        else "poses patches intrinsics target weight ii jj kk"
    )
    return [arguments[name] for name in names.split()]
