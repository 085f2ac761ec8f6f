"""The server as its command starts it, with a local Ray, and NVIDIA's client."""

import ipaddress
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import ray
import tritonclient.http as triton

import pumice.ray
from package_models import assert_near, classifier, images, logits_of

COMMAND = [sys.executable, "-m", "pumice.serving"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    import psutil  # Ray carries it.

    onnx.save(classifier(), model := tmp_path_factory.mktemp("server") / "net.onnx")
    port = free_port()
    flags = [
        "--port",
        str(port),
        "--device",
        "cpu",
        "--max-batch-size",
        "16",
        "--max-request-bytes",
        "100000",
    ]
    with subprocess.Popen([*COMMAND, model, *flags], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == f"serving http://127.0.0.1:{port}/v2/models/net\n"
            process.address, process.model, process.port = f"127.0.0.1:{port}", model, port
            process.family = psutil.Process(process.pid).children(recursive=True)
            yield process
        finally:
            process.terminate()
    assert process.returncode == 0
    assert [each for each in psutil.wait_procs(process.family, 60)[1] if each.status() != "zombie"] == []


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server.address) as opened:
        yield opened


def infer(client, batch, binary=True, **options):
    tensor = triton.InferInput("image", batch.shape, "FP32").set_data_from_numpy(batch, binary)
    return client.infer("net", [tensor], **options)


def test_health_and_metadata(client):
    assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("net", "1")
    assert not client.is_model_ready("other")
    assert client.get_server_metadata()["name"] == "pumice"
    assert client.get_model_metadata("net")["inputs"][0]["shape"] == [-1, 3, 8, 8]


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
@pytest.mark.parametrize("binary", [True, False])
def test_answers_are_right(client, binary, compression):
    outputs = [triton.InferRequestedOutput(name, binary) for name in ("best", "logits")]
    options = {"request_compression_algorithm": compression, "response_compression_algorithm": compression}
    result = infer(client, images(3), binary, outputs=outputs, request_id="7", **options)
    assert_near(result.as_numpy("logits"), logits_of(images(3)))
    assert_near(result.as_numpy("best"), logits_of(images(3)).argmax(1))
    assert result.get_response()["id"] == "7"


@pytest.mark.parametrize(
    ("rows", "status", "words"), [(17, "400", "1 to 16"), (5000, "413", "limit of 100000")]
)
def test_a_bad_request_gets_its_cause(client, rows, status, words):
    with pytest.raises(triton.InferenceServerException, match=words) as raised:
        infer(client, images(rows))
    assert raised.value.status() == status
    assert_near(infer(client, images(1)).as_numpy("logits"), logits_of(images(1)))


def test_32_clients_each_get_their_own_answers(server):
    def work(seed):
        rows = images(12, seed)
        with triton.InferenceServerClient(server.address) as client:
            return np.concatenate(
                [infer(client, part).as_numpy("logits") for part in np.array_split(rows, 8)]
            )

    with ThreadPoolExecutor(32) as pool:
        for seed, logits in enumerate(pool.map(work, range(32))):
            assert_near(logits, logits_of(images(12, seed)))


def test_everything_keeps_to_loopback_with_no_dashboard(server):
    connections = [
        each for process in server.family if process.is_running() for each in process.net_connections()
    ]
    assert server.port in [each.laddr.port for each in connections if each.status == "LISTEN"]
    hosts = {
        end.ip.removeprefix("::ffff:") for each in connections for end in (each.laddr, each.raddr) if end
    }
    assert [host for host in hosts if not ipaddress.ip_address(host).is_loopback] == []
    commands = [" ".join(process.cmdline()) for process in server.family if process.is_running()]
    assert [command for command in commands if "dashboard/dashboard.py" in command] == []


def test_a_port_in_use_is_one_clear_error(server):
    done = subprocess.run(
        [*COMMAND, server.model, "--port", str(server.port)], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr.count("\n")) == (1, 2) and "already in use" in done.stderr


def test_a_ray_that_times_out_is_one_clear_error(monkeypatch):
    def time_out(*_, **__):
        raise Exception("The current node timed out during startup.")

    monkeypatch.setattr(ray, "init", time_out)
    with pytest.raises(pumice.RunFailedError, match="did not start in time"):
        pumice.ray.start()
