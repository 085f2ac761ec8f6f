"""These need Ray and tritonclient, which scripts/test-ray installs."""

import os
from pathlib import Path

import pytest

import pumice

# Workers import the package from where the tests do.
os.environ["PYTHONPATH"] = str(Path(pumice.__file__).parents[1])
os.environ.pop("RAY_ADDRESS", None)


@pytest.fixture(scope="module")
def two_nodes():
    """Each has two cores, so two workers that take both are on different nodes."""
    import ray
    from ray.cluster_utils import Cluster

    from pumice.ray._cluster import LOOPBACK, private_node

    with private_node():
        cluster = Cluster(enable_token_auth=False)
        for _ in range(2):
            cluster.add_node(num_cpus=2, node_ip_address=LOOPBACK, include_dashboard=False)
        ray.init(cluster.address, _node_ip_address=LOOPBACK)
    ray.data.DataContext.get_current().enable_progress_bars = False
    yield cluster
    ray.shutdown()
    cluster.shutdown()
