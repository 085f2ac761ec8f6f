"""The commands that write a new ONNX file. Each takes `RewriteOptions` as keywords, and gives a report."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal

from pumice import _native
from pumice._calibration import Method, method_and_percentile
from pumice._errors import BadInputError
from pumice._model import Model, Source, file_of
from pumice._options import BuildOptions, Data, Path, data_flags, in_range, is_path, path_text
from pumice._reports import Report

if TYPE_CHECKING:
    from typing_extensions import Unpack


class RewriteOptions(BuildOptions, total=False):
    """Times are estimated for the target and the precision. The rewrite is fitted to `data`.

    The two models are compared on `test_data`, and scored by `labels`, a class number for each sample.
    """

    test_data: Data
    labels: Path | Sequence[int]


class RewriteReport(Report):
    """Its keys include "before", "after" and "errors". `full_text` lists every node."""

    def __init__(
        self, text: str, full_text: str, json: str, *, sources: Sequence[_native.SourceFiles] = ()
    ) -> None:
        super().__init__(text, json, sources=sources)
        self.full_text = full_text


def _rewrite(
    command: Callable[..., list[str]], model: Source, output: Path, options: Any, **own: Any
) -> RewriteReport:
    test_data, labels = options.pop("test_data", None), options.pop("labels", None)
    if labels is not None and is_path(labels):
        own["labels_file"] = path_text(labels)
    elif labels is not None:
        own["labels"] = [operator.index(label) for label in labels]
    with file_of(model) as path:
        opened = Model(path, options)
        own |= {"data": opened.samples(options.get("data")), "test_data": opened.samples(test_data)}
        given = {key: value for key, value in own.items() if value is not None}
        texts = command(opened.native, path_text(output), given | {"test_files": data_flags(test_data)})
    report = RewriteReport(*texts, sources=[opened.sources])
    for file in report["files"]:
        opened.sources.add(file, "result")
    return report


def _for_8_bits(options: RewriteOptions, *others: str) -> dict[str, Any]:
    if (precision := options.get("precision") or "int8") not in ("int8", *others):
        allowed = " or ".join(("int8", *others)).upper()
        raise BadInputError("usage", f"precision is {precision!r}, but this is for {allowed}", "leave it out")
    return {**options, "precision": precision}


def _names(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def quantize(
    model: Source,
    output: Path,
    *,
    method: Method | None = None,
    percentile: float | None = None,
    max_error: float | None = None,
    keep_float: Sequence[str] = (),
    float_weights: bool = False,
    weight_bits: Literal[4, 8] = 8,
    **options: Unpack[RewriteOptions],
) -> RewriteReport:
    """Writes an INT8 Q/DQ model, with scales measured on `data` or taken from `calib`.

    With `precision="fp8"` its codes are FP8. With `weight_bits=4`, only the weights of its matrix
    products are quantized.
    """
    if options.get("calib") is not None and (method or percentile):
        raise BadInputError("usage", "calib has the scales, so no method is used", "leave one of them out")
    chosen, share = method_and_percentile(method, percentile)
    limit = None if max_error is None else in_range("max_error", max_error, 1e-9, 1e9)
    own: dict[str, Any] = {
        "method": chosen,
        "percentile": share,
        "max_error": limit,
        "float_weights": bool(float_weights),
    }
    own["weight_bits"] = in_range("weight_bits", weight_bits, 4, 8)
    return _rewrite(
        _native.quantize, model, output, _for_8_bits(options, "fp8"), keep_float=_names(keep_float), **own
    )


def strip_qdq(
    model: Source,
    output: Path,
    *,
    cache: Path,
    layer_precisions_file: Path = "",
    unit_add_scales: bool = False,
    **options: Unpack[RewriteOptions],
) -> RewriteReport:
    """Writes a Q/DQ model without its Q/DQ nodes, and their scales as a calibration cache."""
    own = {"cache": path_text(cache), "layer_precisions_file": path_text(layer_precisions_file)}
    return _rewrite(
        _native.strip_qdq, model, output, _for_8_bits(options), unit_add_scales=bool(unit_add_scales), **own
    )


def prune(
    model: Source,
    output: Path,
    *,
    pattern: Literal["2:4"] | None = None,
    channels: float | Literal["dead"] | None = None,
    speedup: float | None = None,
    only_if_faster: bool = False,
    permute: bool = True,
    tied: bool = False,
    align: int | None = None,
    skip: Sequence[str] = (),
    **options: Unpack[RewriteOptions],
) -> RewriteReport:
    """Writes a pruned model. One of `pattern`, `channels` and `speedup` says what goes."""
    what = {"pattern": pattern, "channels": channels, "speedup": speedup}
    own: dict[str, Any] = {name: str(value) for name, value in what.items() if value is not None}
    own |= {"only_if_faster": bool(only_if_faster), "no_permute": not permute, "tied": bool(tied)}
    own["align"] = None if align is None else in_range("align", align, 1, 4096)
    return _rewrite(_native.prune, model, output, options, skip=_names(skip), **own)


def dla_prepare(
    model: Source,
    output: Path,
    *,
    skip: Sequence[str] = (),
    tolerance: float | None = None,
    **options: Unpack[RewriteOptions],
) -> RewriteReport:
    """Writes an equivalent model of which more stays on the DLA of `target`, by default "orin"."""
    limit = None if tolerance is None else in_range("tolerance", tolerance, 1e-12, 1e9)
    options["target"] = options.get("target") or "orin"
    return _rewrite(_native.dla_prepare, model, output, options, skip=_names(skip), tolerance=limit)
