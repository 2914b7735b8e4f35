"""3D reconstruction from photos, video and RGB-D frames, bundle adjustment, and the operations of learned trackers.

`reconstruct`, `stereo`, `fuse` and `adjust` operate on files, or on a `Model` in memory. `sfm`, `track`, `mesh`,
`texture` and `convert` operate on files. The other functions take NumPy arrays or PyTorch tensors, run on the device
of those arrays, and return arrays of the same library.
"""

import os

from rayknit._core import *  # noqa: F403
from rayknit._core import __version__ as __version__
from rayknit._core import _forget_devices

os.register_at_fork(after_in_child=_forget_devices)
