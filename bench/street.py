"""A generated video of any length."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

WIDTH, HEIGHT, FOCAL = 640, 480, 520.0
TEXELS_PER_METRE = 150
TEXTURE_SIDE = 4096


def render_frames(frame_count: int) -> Iterator[tuple[NDArray[np.uint8], NDArray[np.float64]]]:
    """Yields the frames and centers of an oscillating camera that moves along a wall 4 m away, with boards 2 m away."""
    random = np.random.default_rng(0)
    octaves = (cv2.resize(random.normal(size=(TEXTURE_SIDE // size,) * 2), (TEXTURE_SIDE,) * 2) for size in (4, 16, 64))
    texture = np.clip(128 + 30 * sum(octaves), 1, 255).astype(np.uint8)
    boards = np.where((np.indices(texture.shape) // [[[64]], [[128]]]).sum(0) % 3 == 0, texture.T, 0).astype(np.uint8)
    intrinsics = np.array([[FOCAL, 0, (WIDTH - 1) / 2], [0, FOCAL, (HEIGHT - 1) / 2], [0, 0, 1]])
    for i in range(frame_count):
        center = np.array([0.03 * i, 0.3 * np.sin(i / 50), 0.3 * np.sin(i / 77)])
        rays = cv2.Rodrigues(0.15 * np.sin(i / np.array([31, 43, 59])))[0] @ np.linalg.inv(intrinsics)
        layers = []
        for image, depth in ((texture, 4), (boards, 2)):
            x, y = TEXELS_PER_METRE * center[:2] % TEXTURE_SIDE
            distance_texels = TEXELS_PER_METRE * (depth - center[2])
            warp = np.array([[distance_texels, 0, x], [0, distance_texels, y], [0, 0, 1]]) @ rays
            flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            layers.append(cv2.warpPerspective(image, warp, (WIDTH, HEIGHT), flags=flags, borderMode=cv2.BORDER_WRAP))
        yield np.where(layers[1] > 0, layers[1], layers[0]), center


def write_frames(directory: Path, frame_count: int) -> None:
    directory.mkdir()
    for frame_index, (image, _) in enumerate(render_frames(frame_count)):
        cv2.imwrite(str(directory / f"{frame_index:06}.jpg"), image)
