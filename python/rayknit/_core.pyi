from collections.abc import Callable, Iterable, Sequence
from os import PathLike
from typing import Any, Literal, TypeAlias, TypedDict, TypeVar, overload, type_check_only

import numpy as np
from numpy.typing import ArrayLike, NDArray
from typing_extensions import Unpack

__version__: str

_Path: TypeAlias = str | PathLike[str]
_Report: TypeAlias = dict[str, Any]
_Loss: TypeAlias = Literal["squared", "huber", "soft-l1", "cauchy"]
_Export: TypeAlias = Literal["gaussian-splatting", "nerfstudio", "mvsnet", "npy", "pfm", "png", "glb", "obj"]
_Format: TypeAlias = Literal["bal", "bundler", "nvm", "colmap-text", "colmap-binary"]
# A NumPy array or a PyTorch tensor. Geometry is float32, indices are int64, and features are float16, 32 or 64.
_Array: TypeAlias = Any
_Kind = TypeVar("_Kind")

class Error(RuntimeError): ...
class InputError(Error, ValueError): ...
class DeviceError(Error): ...

@type_check_only
class CommonOptions(TypedDict, total=False):
    device: str
    threads: int
    memory: int
    progress: Callable[[str, float], object] | None

@type_check_only
class SolverOptions(TypedDict, total=False):
    loss: _Loss
    loss_scale_px: float
    max_error_px: float | None
    fixed_focal_length: bool
    fixed_distortion: bool
    fixed_poses: bool
    fixed_rigs: bool
    fixed_points: bool
    refine_principal_point: bool
    max_iterations: int
    max_seconds: float
    tolerance: float | None
    linear_solver: Literal["auto", "cholesky", "cg"]
    distortion: Literal["none", "projection", "measurement"] | None
    shared_intrinsics: bool
    intrinsics_groups: _Path
    constant_images: _Path
    constant_points: _Path
    priors: _Path
    gps: _Path

@type_check_only
class AdjustOptions(CommonOptions, SolverOptions, total=False): ...

@type_check_only
class AdjustFileOptions(AdjustOptions, total=False):
    to: _Format | None

@type_check_only
class StereoOptions(CommonOptions, total=False):
    quality: Literal["fast", "balanced", "best"]
    seed: int
    max_image_size: int
    cost: Literal["ncc", "gradient", "colour-gradient", "census"]
    combine: Literal["best-n", "all", "good"]
    best_n: int
    window_size: int | None
    iterations: int | None
    texture_check: bool
    min_angle_deg: float
    max_angle_deg: float
    depth_min: float | None
    depth_max: float | None

@type_check_only
class VolumeOptions(TypedDict, total=False):
    voxel_size: float | None
    max_depth_m: float
    units_per_metre: float | None

@type_check_only
class VideoOptions(TypedDict, total=False):
    method: Literal["patch", "dense"]
    fixed_focal_length: bool

@type_check_only
class InputOptions(VolumeOptions, VideoOptions, total=False):
    calibration: _Path
    no_depth: bool
    monocular: bool
    fps: float | None

@type_check_only
class SurfaceOptions(CommonOptions, InputOptions, total=False): ...

@type_check_only
class VideoTrackerOptions(CommonOptions, VideoOptions, total=False):
    second_camera: Camera | None
    second_from_first: ArrayLike | None

@type_check_only
class Segment(TypedDict):
    frames: NDArray[np.int64]
    times: NDArray[np.float64]
    world_from_camera: NDArray[np.float64]
    keyframes: NDArray[np.int64]
    camera: Camera
    has_parallax: bool
    is_metric: bool
    readout: float

@type_check_only
class TrackerOptions(CommonOptions, VolumeOptions, total=False):
    colour_camera: Camera | None

@type_check_only
class ReconstructOptions(StereoOptions, InputOptions, total=False):
    keep_unfiltered: bool
    dmb: bool
    images: _Path
    to: _Export | None
    max_points: int
    masks: _Path
    depth: _Path
    depth_use: Literal["seed", "fuse"] | None
    adjust: bool | SolverOptions

@type_check_only
class ConvertOptions(CommonOptions, total=False):
    to: _Export | _Format | None
    max_points: int
    images: _Path

@type_check_only
class AnchoredOptions(TypedDict, total=False):
    iterations: int
    free_poses: range | ArrayLike
    free_disparities: range | ArrayLike
    motion_only: bool
    structure_only: bool
    refine_focal_length: bool
    relative_damping: float
    absolute_damping: float
    disparity_damping: float
    damping: _Array
    prior: _Array
    prior_weight: float
    prior_scale_shift: _Array
    weight_scale: float
    loss: _Loss
    loss_scale_px: float
    baseline: float | None
    second_from_first: ArrayLike | None
    min_depth_ratio: float
    max_error_px: float
    margin_px: float
    min_disparity: float
    final_cost: bool

@type_check_only
class AnchoredSummary(TypedDict):
    costs: list[float]
    observations: list[int]
    failed_step: int | None

class Camera:
    def __init__(self, model: str, width: int, height: int, parameters: Sequence[float]) -> None: ...
    @property
    def model(self) -> str: ...
    @property
    def width(self) -> int: ...
    @property
    def height(self) -> int: ...
    @property
    def parameters(self) -> list[float]: ...

class Model:
    def __init__(
        self,
        cameras: Sequence[Camera],
        camera_of_image: ArrayLike,
        poses: ArrayLike,
        points: ArrayLike,
        image_of_observation: ArrayLike,
        point_of_observation: ArrayLike,
        pixels: ArrayLike,
        names: Sequence[str] | None = None,
    ) -> None: ...
    @property
    def cameras(self) -> list[Camera]: ...
    @property
    def names(self) -> list[str]: ...
    @property
    def camera_of_image(self) -> NDArray[np.int64]: ...
    @property
    def poses(self) -> NDArray[np.float64]: ...
    @property
    def points(self) -> NDArray[np.float64]: ...
    @property
    def colours(self) -> NDArray[np.uint8]: ...
    @property
    def image_of_observation(self) -> NDArray[np.uint32]: ...
    @property
    def point_of_observation(self) -> NDArray[np.uint32]: ...
    @property
    def pixels(self) -> NDArray[np.float64]: ...
    @property
    def errors_px(self) -> NDArray[np.float32]: ...

class DepthMaps:
    def __len__(self) -> int: ...
    def download(self, view: int, filtered: bool = True) -> dict[str, NDArray[np.float32]]: ...
    @property
    def model(self) -> Model: ...

class DepthTracker:
    def __init__(self, camera: Camera, **options: Unpack[TrackerOptions]) -> None: ...
    def track(
        self, depth: _Array, colour: _Array = None, start: ArrayLike | None = None
    ) -> NDArray[np.float64] | None: ...
    def fuse(self, depth: _Array, colour: _Array, world_from_camera: ArrayLike) -> None: ...
    def clear(self) -> None: ...
    def mesh(self) -> dict[str, NDArray[Any]]: ...
    def render(self, world_from_camera: ArrayLike, camera: Camera | None = None) -> dict[str, NDArray[Any]]: ...

class VideoTracker:
    def __init__(self, camera: Camera | None = None, **options: Unpack[VideoTrackerOptions]) -> None: ...
    def track(self, image: _Array, second: _Array = None, time: float | None = None) -> NDArray[np.float64] | None: ...
    def segments(self) -> list[Segment]: ...
    def finish(self) -> list[Segment]: ...
    def depth_maps(self, segment: int = 0) -> list[NDArray[np.float32]]: ...

def track(input: _Path, output: _Path, **options: Unpack[SurfaceOptions]) -> _Report: ...
def mesh(input: _Path, output: _Path, **options: Unpack[SurfaceOptions]) -> _Report: ...
@overload
def normals(
    points: _Kind, k: int = 30, *, viewpoint: ArrayLike | None = None, return_curvature: Literal[False] = False
) -> _Kind: ...
@overload
def normals(
    points: _Kind, k: int = 30, *, viewpoint: ArrayLike | None = None, return_curvature: Literal[True]
) -> tuple[_Kind, _Kind]: ...
def read_model(path: _Path) -> Model: ...
def write_model(model: Model, path: _Path, *, to: _Format | None = None) -> None: ...
def read_photo(path: _Path) -> NDArray[np.uint8]: ...
def read_depth_map(path: _Path) -> NDArray[np.float32]: ...
def read_normal_map(path: _Path) -> NDArray[np.float32]: ...
def reconstruct(input: _Path, output: _Path, **options: Unpack[ReconstructOptions]) -> _Report: ...
def convert(input: _Path, output: _Path, **options: Unpack[ConvertOptions]) -> _Report: ...
def demo(
    output: _Path,
    *,
    scene: Literal["courtyard", "wide-baseline", "curved", "thin"] = "courtyard",
    **options: Unpack[ReconstructOptions],
) -> _Report: ...
@overload
def stereo(input: _Path, output: _Path, **options: Unpack[ReconstructOptions]) -> _Report: ...
@overload
def stereo(model: Model, images: Iterable[_Array], **options: Unpack[StereoOptions]) -> DepthMaps: ...
@overload
def fuse(workspace: _Path, **options: Unpack[CommonOptions]) -> _Report: ...
@overload
def fuse(maps: DepthMaps) -> dict[str, NDArray[Any]]: ...
@overload
def adjust(input: _Path, output: _Path, **options: Unpack[AdjustFileOptions]) -> _Report: ...
@overload
def adjust(model: Model, **options: Unpack[AdjustOptions]) -> tuple[Model, _Report]: ...
def adjust_dense(
    poses: _Array,
    disps: _Array,
    intrinsics: _Array,
    targets: _Array,
    weights: _Array,
    ii: _Array,
    jj: _Array,
    **options: Unpack[AnchoredOptions],
) -> AnchoredSummary: ...
def adjust_patches(
    poses: _Array,
    patches: _Array,
    intrinsics: _Array,
    targets: _Array,
    weights: _Array,
    ii: _Array,
    jj: _Array,
    kk: _Array,
    **options: Unpack[AnchoredOptions],
) -> AnchoredSummary: ...
def frame_distance(
    poses: _Kind, disps: _Array, intrinsics: _Array, ii: _Array, jj: _Array, beta: float = 0.3
) -> _Kind: ...
def projmap(poses: _Kind, disps: _Array, intrinsics: _Array, ii: _Array, jj: _Array) -> tuple[_Kind, _Kind]: ...
def depth_filter(
    poses: _Kind, disps: _Array, intrinsics: _Array, ix: _Array, thresh: _Array, offsets: Sequence[int] = ...
) -> _Kind: ...
def iproj(poses: _Kind, disps: _Array, intrinsics: _Array) -> _Kind: ...
def reproject(poses: _Kind, patches: _Array, intrinsics: _Array, ii: _Array, jj: _Array, kk: _Array) -> _Kind: ...
def neighbors(group: _Kind, key: _Array) -> tuple[_Kind, _Kind]: ...
def solve_system(
    J_i: _Array, J_j: _Array, ii: _Array, jj: _Array, res: _Kind, ep: float = ..., lm: float = ..., freen: int = ...
) -> _Kind: ...
def sample_volume(volume: _Kind, coords: _Array, radius: int) -> _Kind: ...
def sample_volume_backward(volume: _Kind, coords: _Array, grad: _Array, radius: int) -> _Kind: ...
def patchify(net: _Kind, coords: _Array, radius: int) -> _Kind: ...
def patchify_backward(net: _Kind, coords: _Array, grad: _Array, radius: int) -> _Kind: ...
def correlate(
    fmap1: _Kind, fmap2: _Array, coords: _Array, ii: _Array, jj: _Array, radius: int, scale: float = 1.0
) -> _Kind: ...
def correlate_backward(
    fmap1: _Kind, fmap2: _Array, coords: _Array, ii: _Array, jj: _Array, grad: _Array, radius: int, scale: float = 1.0
) -> tuple[_Kind, _Kind]: ...
def release_memory() -> None: ...
def set_threads(count: int) -> None: ...
def _forget_devices() -> None: ...
def _droid_ba(*arguments: Any) -> list[Any]: ...
def _dpvo_ba(*arguments: Any) -> None: ...
def _dpvo_reproject(*arguments: Any) -> Any: ...
