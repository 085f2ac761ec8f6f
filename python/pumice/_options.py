"""The keywords that stand for the options of every front end. docs/cli.md describes each."""

import numbers
import operator
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypedDict

from pumice import _native
from pumice._errors import BadInputError

Path: TypeAlias = str | os.PathLike[str]
Precision: TypeAlias = Literal["fp32", "tf32", "fp16", "bf16", "int8", "fp8"]
# By input name, or one shape for a model with one input. A dimension's name takes a size, or "1:8:32".
Shapes: TypeAlias = Mapping[str, Sequence[int] | int | str] | Sequence[int]
# A path, an array of stacked samples, or either by input name; or a list or a data set of samples.
Data: TypeAlias = Any


class ImageOptions(TypedDict, total=False):
    """How an image file becomes a tensor: (pixel * scale - mean) / std."""

    preprocess: Literal["imagenet"]
    fit: Literal["stretch", "crop", "letterbox"]
    crop_fraction: float
    interpolation: Literal["bilinear", "bicubic"]
    scale: float
    mean: float | Sequence[float]
    std: float | Sequence[float]
    bgr: bool
    layout: Literal["nchw", "nhwc"]


class ShapeProfile(TypedDict, total=False):
    """A range of shapes, and the shapes within it that kernels are tuned for."""

    shapes: Shapes
    min_shapes: Shapes
    max_shapes: Shapes


class BuildOptions(ImageOptions, total=False):
    device: Literal["auto", "cuda", "cpu", "dla"]
    target: str
    precision: Precision
    layer_precisions: Mapping[str, Precision]
    sparsity: Literal["auto", "off", "always", "force"]
    shapes: Shapes
    min_shapes: Shapes
    max_shapes: Shapes
    extra_profiles: Sequence[ShapeProfile]
    io_types: Mapping[str, str] | str
    io_layouts: Mapping[str, Literal["nchw", "nhwc"]] | Literal["nchw", "nhwc"]
    carry: Mapping[str, str]
    values: Mapping[str, Any]
    calib: Path | Mapping[str, float]
    ranges: Mapping[str, float]
    data: Data
    threads: int
    gpu: int
    seed: int
    tune: bool
    candidates: int
    cache_dir: Path
    nvrtc: Path
    strip: bool
    check_bounds: bool
    plugins: Sequence[Path]
    dla_core: int
    gpu_fallback: bool
    jetpack: str
    layer_devices: Mapping[str, Literal["dla", "gpu"]]
    dla_sram_bytes: int
    dla_local_dram_bytes: int
    dla_global_dram_bytes: int
    progress: Callable[[str, int, int], object]


def path_text(path: Path) -> str:
    text = os.fsdecode(path)
    if "\0" in text:
        raise BadInputError("usage", f"the path {text!r} has a NUL in it", "give a file's path")
    return text


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def in_range(name: str, value: float, low: float, high: float) -> Any:
    """An integer where both limits are."""
    number = operator.index(value) if isinstance(low + high, int) else float(value)  # type: ignore[arg-type]
    if not low <= number <= high:
        raise BadInputError("usage", f"{name} cannot be {value}", f"give a number from {low} to {high}")
    return number


def path_texts(paths: Any) -> list[str]:
    return [path_text(path) for path in ([paths] if is_path(paths) else paths)]


def data_flags(data: Data) -> list[str]:
    """Nothing, unless `data` names files."""
    if is_path(data):
        return [path_text(data)]
    if isinstance(data, Mapping) and all(map(is_path, data.values())):
        return [f"{name}={path_text(path)}" for name, path in data.items()]
    return []


# The extension reads every other keyword by its type. Where these give None, the value is in memory, and
# `Model` passes it on.
_PREPARED: dict[str, Callable[[Any], object]] = {
    **dict.fromkeys(("cache_dir", "nvrtc"), path_text),
    **dict.fromkeys(("values", "ranges", "progress"), lambda _: None),
    "calib": lambda calib: path_text(calib) if is_path(calib) else None,
    "data": data_flags,
    "jetpack": str,
    "plugins": path_texts,
}


def _set_named_sizes(request: _native.Request, option: str, shapes: Mapping[str, Any]) -> dict[str, Any]:
    """Sets the entries that are one size or a range, as their flag would, and gives the others."""
    sizes = {
        name: size
        for name, size in shapes.items()
        if isinstance(size, numbers.Integral) or (isinstance(size, str) and ":" in size)
    }
    for name, size in sizes.items():
        request.set_text(option, f"{name}={size}")
    return {name: shape for name, shape in shapes.items() if name not in sizes}


def flags_of(options: Mapping[str, Any], kind: type = BuildOptions) -> _native.Request:
    """It checks each keyword. None is an option's default."""
    request = _native.Request()
    for name, value in options.items():
        if name not in kind.__annotations__:
            import difflib

            near = difflib.get_close_matches(name, kind.__annotations__, 1)
            hint = f"did you mean {near[0]!r}?" if near else f"see pumice.{kind.__name__}"
            raise TypeError(f"there is no option {name!r}; {hint}")
        try:
            prepared = _PREPARED[name](value) if value is not None and name in _PREPARED else value
            if name in ("shapes", "min_shapes", "max_shapes") and isinstance(value, Mapping):
                prepared = _set_named_sizes(request, name, value)
            if prepared is not None:
                request.set(name, prepared)
        except BadInputError:
            raise
        except (TypeError, ValueError) as error:
            raise TypeError(f"{name} cannot be {value!r}: {error}") from None
    return request
