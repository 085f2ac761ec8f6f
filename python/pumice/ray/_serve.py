"""A deployment of Ray Serve."""

import asyncio
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray

import pumice
from pumice._model import Source, title_of
from pumice._options import in_range
from pumice.ray._cluster import LOOPBACK, keep_replica_private
from pumice.ray._model import SharedModel, shared
from pumice.serving.batching import Arrays, Batcher
from pumice.serving.service import DEFAULT_MAX_REQUEST_BYTES, Service, check_name


class PumiceReplica:
    def __init__(self, model: SharedModel, name: str, wait_s: float | None, max_request_bytes: int) -> None:
        from ray.serve import batch

        keep_replica_private()
        batcher = Batcher(model.engine())
        # With the engine on a thread of its own, the next batch gathers while this one runs.
        thread = ThreadPoolExecutor(1)

        async def run_together(requests: list[Arrays]) -> list[Arrays | pumice.Error]:
            return await asyncio.get_running_loop().run_in_executor(thread, batcher.run, requests)

        async def run_alone(request: Arrays) -> Arrays | pumice.Error:
            return (await run_together([request]))[0]

        infer = run_alone
        if wait_s is not None and batcher.most_rows:
            infer = batch(max_batch_size=batcher.most_rows, batch_wait_timeout_s=wait_s)(run_together)
        self._service = Service(name, batcher, infer, max_request_bytes)

    async def __call__(self, request: Any) -> Any:
        from starlette.responses import Response

        path = request.scope["path"].removeprefix(request.scope.get("root_path", ""))
        reply = await self._service.handle(request.method, path, request.headers, request.stream())
        return Response(reply.body, reply.status, reply.headers)


def application(
    model: Source | SharedModel,
    *,
    name: str | None = None,
    replicas: int = 1,
    batching: bool = True,
    batch_wait_ms: float = 0.0,
    max_request_bytes: int = DEFAULT_MAX_REQUEST_BYTES,
    **options: Any,
) -> Any:
    """For `ray.serve.run`. It speaks the Open Inference protocol. `name` is by default the file's.

    A batch is the requests that came while the last one ran, and any that come within `batch_wait_ms`.
    `options` are those of `SharedModel`.
    """
    from ray.serve import deployment

    wait_s = in_range("batch_wait_ms", batch_wait_ms, 0.0, 6e4) / 1000
    in_range("replicas", replicas, 1, 10**6)
    in_range("max_request_bytes", max_request_bytes, 1, 2**62)
    model = shared(model, options)
    name = check_name(model.name if name is None else name)
    first = next((info.max_shape[0] for info in model.inputs() if info.shape), 1)
    configured = deployment(
        num_replicas=replicas,
        # One batch runs while the next gathers.
        max_ongoing_requests=2 * max(model.max_batch_size, min(first, 1024)),
        ray_actor_options=model.resources,
        logging_config={"enable_access_log": False},
    )
    return configured(PumiceReplica).bind(model, name, wait_s if batching else None, max_request_bytes)


@dataclass(frozen=True)
class Server:
    """As a context manager, it stops at the end."""

    url: str
    name: str

    def stop(self) -> None:
        """Removes the model from Ray Serve. The cluster goes on."""
        ray.serve.delete(f"pumice-{self.name}")

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def _check_address_is_free(host: str, port: int) -> None:
    """Ray Serve would try for a minute, and then not say why it failed."""
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        cause = f"nothing can listen on {host}, port {port}: {error.strerror}"
        raise pumice.RunFailedError("listen", cause, "choose another with --port or --host") from None


def serve(
    model: Source | SharedModel,
    *,
    name: str | None = None,
    host: str = LOOPBACK,
    port: int = 8000,
    **options: Any,
) -> Server:
    """Runs `application(model, **options)` on the cluster's head node, and returns once it answers."""
    from ray import serve as ray_serve

    in_range("port", port, 1, 65535)
    if not ray.is_initialized() and not os.environ.get("RAY_ADDRESS"):
        _check_address_is_free(host, port)
    if name is None:
        name = model.name if isinstance(model, SharedModel) else Path(title_of(model)).stem
    bound = application(model, name=check_name(name), **options)
    ray_serve.start(proxy_location="HeadOnly", http_options={"host": host, "port": port})
    ray_serve.run(bound, name=f"pumice-{name}", route_prefix="/")
    return Server(f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}", name)
