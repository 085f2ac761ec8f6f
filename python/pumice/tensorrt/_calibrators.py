"""The calibrator classes that programs derive from, and the scales that come of one."""

import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import pumice
from pumice import _native
from pumice._arrays import Array
from pumice._calibration import Method
from pumice.tensorrt import _memory
from pumice.tensorrt._enums import CalibrationAlgoType

_METHODS: dict[CalibrationAlgoType, Method] = {
    CalibrationAlgoType.LEGACY_CALIBRATION: "percentile",
    CalibrationAlgoType.ENTROPY_CALIBRATION: "entropy",
    CalibrationAlgoType.ENTROPY_CALIBRATION_2: "entropy",
    CalibrationAlgoType.MINMAX_CALIBRATION: "minmax",
}


class IInt8Calibrator:
    def get_algorithm(self) -> CalibrationAlgoType:
        return CalibrationAlgoType.ENTROPY_CALIBRATION_2

    def get_batch_size(self) -> int:
        """The batch is part of each input's shape, so this is never asked for."""
        return 1

    def get_batch(self, names: list[str]) -> Sequence[int] | None:
        """The addresses of the next batch of these inputs, or None after the last."""
        raise NotImplementedError(f"{type(self).__name__} must define get_batch(names)")

    def read_calibration_cache(self) -> Any:
        return None

    def write_calibration_cache(self, cache: Any) -> None:
        """By default the scales are not kept."""


class IInt8EntropyCalibrator2(IInt8Calibrator):
    pass


class IInt8EntropyCalibrator(IInt8Calibrator):
    def get_algorithm(self) -> CalibrationAlgoType:
        return CalibrationAlgoType.ENTROPY_CALIBRATION


class IInt8MinMaxCalibrator(IInt8Calibrator):
    def get_algorithm(self) -> CalibrationAlgoType:
        return CalibrationAlgoType.MINMAX_CALIBRATION


class IInt8LegacyCalibrator(IInt8Calibrator):
    def get_algorithm(self) -> CalibrationAlgoType:
        return CalibrationAlgoType.LEGACY_CALIBRATION

    def get_quantile(self) -> float:
        return 0.9999


class _Batches:
    """A calibrator gives each batch once and Pumice may read it twice, so they wait in a temporary file."""

    def __init__(self, file: Any, inputs: Sequence[pumice.TensorInfo]) -> None:
        self._file, self._inputs, self._count = file, inputs, 0
        self._record = np.dtype([(each.name, each.dtype, each.shape) for each in inputs])

    def take_all(self, calibrator: IInt8Calibrator, gpu: int | None) -> None:
        names = [each.name for each in self._inputs]
        while addresses := calibrator.get_batch(list(names)):
            if len(addresses) != len(names):
                raise pumice.BadInputError(
                    "data-count",
                    f"the calibrator's get_batch gave {len(addresses)} addresses for the inputs {names}",
                    "give one for each name",
                )
            if gpu is not None:
                _native.wait_if_own_context(gpu, 0)
            for address, each in zip(addresses, self._inputs, strict=True):
                self._file.write(_memory.read(address, each, each.shape, gpu, 0).tobytes())
            self._count += 1

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> Mapping[str, Array]:
        self._file.seek(index * self._record.itemsize)
        batch = np.frombuffer(self._file.read(self._record.itemsize), self._record)[0]
        return {each.name: np.array(batch[each.name]) for each in self._inputs}


def cache_from(
    calibrator: IInt8Calibrator, model: bytes, inputs: Sequence[pumice.TensorInfo], options: dict[str, Any]
) -> bytes:
    """The calibrator's own calibration cache, or else one that is measured on its batches and given to it."""
    cache = calibrator.read_calibration_cache()
    if not cache:
        cache = _measured_cache(calibrator, model, inputs, options)
        calibrator.write_calibration_cache(memoryview(cache))
    return cache.encode() if isinstance(cache, str) else bytes(cache)


def _measured_cache(
    calibrator: IInt8Calibrator, model: bytes, inputs: Sequence[pumice.TensorInfo], options: dict[str, Any]
) -> bytes:
    with tempfile.TemporaryFile() as file:
        batches = _Batches(file, inputs)
        batches.take_all(calibrator, _native.current_gpu())
        if not batches:
            raise pumice.BadInputError(
                "data-count",
                "the calibrator gave neither a cache nor a batch",
                "make its get_batch give at least one batch of real data",
            )
        is_legacy = isinstance(calibrator, IInt8LegacyCalibrator)
        return pumice.calibrate(
            model,
            method=_METHODS[calibrator.get_algorithm()],
            percentile=100 * calibrator.get_quantile() if is_legacy else None,  # type: ignore[attr-defined]
            data=batches,
            shapes={each.name: each.shape for each in inputs},
            **options,
        ).cache.encode()
