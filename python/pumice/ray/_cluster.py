"""Joining a cluster, or starting a local one that nothing else can reach and that reaches nothing else."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import ray

import pumice

LOOPBACK = "127.0.0.1"
_PROXY_PATIENCE = "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S"


@contextmanager
def private_node() -> Iterator[None]:
    """A Ray node that starts meanwhile listens on loopback only, and runs no dashboard process."""
    from ray._private import node, ray_constants

    # Ray Data reads this at each job, so it must outlast the start. Otherwise every job gathers statistics,
    # and asks whatever listens on Prometheus's port for more.
    os.environ["RAY_DATA_USAGE_DISABLED"] = "1"
    # Ray reads this as "there are no other machines". Otherwise it swaps loopback for the machine's address.
    settings = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    # On a small or busy machine, Serve's proxy takes longer to start than Ray waits by default.
    settings[_PROXY_PATIENCE] = os.environ.get(_PROXY_PATIENCE, "60")
    with (
        mock.patch.dict(os.environ, settings),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # Even with the dashboard and the statistics off, this process asks the clouds' metadata services.
        mock.patch.object(node.Node, "start_api_server"),
    ):
        yield


def keep_replica_private() -> None:
    """Once made, a replica opens a port for its peers on every interface, even on a node on loopback."""
    if ray.util.get_node_ip_address() != LOOPBACK:
        return
    from ray.serve._private import replica

    add_port = replica.add_port_to_grpc_server
    replica.add_port_to_grpc_server = lambda server, address: add_port(
        server, address.replace("[::]", LOOPBACK)
    )


def start(address: str | None = None, **options: Any) -> None:
    """Keeps the cluster that this process has, or joins `address` or RAY_ADDRESS, or starts a local one.

    `options` are those of `ray.init`.
    """
    if ray.is_initialized():
        return
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    if address != "local":
        ray.init(address, **options)
        return
    with private_node():
        try:
            ray.init("local", include_dashboard=False, _node_ip_address=LOOPBACK, **options)
        except Exception as error:
            # Ray gives this failure no type of its own.
            if "timed out during startup" not in str(error):
                raise
            raise pumice.RunFailedError(
                "ray-start",
                "the local Ray did not start in time, as happens on an overloaded machine",
                "try again when it is less busy, or join a cluster; the logs are in /tmp/ray/session_latest",
            ) from error
