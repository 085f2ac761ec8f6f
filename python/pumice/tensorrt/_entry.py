"""What a program starts from: a builder or a runtime."""

from pumice.tensorrt._logging import ILogger, introduce
from pumice.tensorrt._memory import IGpuAllocator
from pumice.tensorrt._missing import ApiObject


class Entry(ApiObject):
    # They are those of the Orin that a build for a DLA is planned for. Pumice drives neither of them.
    num_DLA_cores = 2
    # These change nothing.
    max_threads = 1
    gpu_allocator: IGpuAllocator | None = None

    def __init__(self, logger: ILogger) -> None:
        self._logger = logger
        introduce(logger)

    @property
    def logger(self) -> ILogger:
        return self._logger
