"""Frames of small scenes with known geometry."""

import numpy as np


def make_texture(seed):
    noise = np.random.default_rng(seed).random((160, 600))
    for axis in (0, 1, 0, 1):
        noise = sum(np.roll(noise, shift, axis) for shift in (-1, 0, 1))
    return (255 * (noise - noise.min()) / np.ptp(noise)).astype(np.uint8)


FAR_TEXTURE, NEAR_TEXTURE = make_texture(0), make_texture(1)


def render_video_frame(frame_index):
    """Renders a wall at 4 m behind bands at 2 m. The camera moves 2 cm to the right in each frame."""
    is_near = np.arange(160)[:, None] // 40 % 2 == 1
    return np.where(
        is_near,
        NEAR_TEXTURE[:, 2 * frame_index : 2 * frame_index + 240],
        FAR_TEXTURE[:, frame_index : frame_index + 240],
    )


def render_corner_depth(position):
    """Returns the depths in metres of three walls, for a camera at `position` that looks along z."""
    y, x = (np.indices((120, 160)) + 0.5 - np.reshape([60, 80], (2, 1, 1))) / 150
    walls = [(2 - np.dot(n, position)) / (n[0] * x + n[1] * y + n[2]) for n in ([0.6, 0, 1], [-0.6, 0, 1], [0, 0.9, 1])]
    return np.min(walls, 0).astype(np.float32)
