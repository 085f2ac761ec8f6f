"""Loading engines."""

from typing import Any

import pumice
from pumice._native import current_gpu
from pumice.tensorrt._engine import ICudaEngine
from pumice.tensorrt._entry import Entry
from pumice.tensorrt._logging import reporting_to


class Runtime(Entry):
    # No engine that loads here has layers on a DLA or code for the host, so these change nothing.
    DLA_core = 0
    engine_host_code_allowed = False

    def deserialize_cuda_engine(self, serialized_engine: Any) -> ICudaEngine | None:
        """It runs on the GPU that this thread has selected, or else on the CPU, and is rebuilt if need be."""
        with reporting_to(self._logger, "Runtime.deserialize_cuda_engine"):
            data, gpu = bytes(memoryview(serialized_engine)), current_gpu()
            if not pumice.read_model(data).is_engine:
                raise pumice.BadInputError(
                    "usage", "this is an ONNX model, not an engine", "build it with OnnxParser and Builder"
                )
            # The program's addresses are the GPU's if there is one, whatever the engine was built for.
            engine = pumice.load(data, device="cpu" if gpu is None else "cuda", gpu=gpu or 0)
            return ICudaEngine(engine, self._logger)
        return None
