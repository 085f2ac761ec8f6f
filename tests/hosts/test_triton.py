"""The back end in NVIDIA's own server, with NVIDIA's own client. scripts/test-hosts installs both."""

import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest

import pumice
from harness import ROOT, floats, make_model, run_in_onnx_runtime
from manual import all_blocks
from package_models import assert_near, classifier, images, logits_of, lookup, one_input

sys.path.insert(0, str(ROOT / "bench"))
from triton_server import BACKENDS, HOST, find_program, triton

if not (find_program() and (BACKENDS / "pumice/libtriton_pumice.so").exists()):
    pytest.skip("needs Triton and the back end; scripts/test-hosts gets them", allow_module_level=True)
http, grpc = (pytest.importorskip(f"tritonclient.{name}") for name in ("http", "grpc"))
utils = pytest.importorskip("tritonclient.utils")
Refused = utils.InferenceServerException
HAS_GPU = "cuda:0" in pumice.devices()

ONE_THREAD = 'parameters { key: "threads" value { string_value: "1" } }'
# A batch leaves only once it is full, so a test knows which requests share one.
FULL_BATCHES = """max_batch_size: 4
dynamic_batching { preferred_batch_size: [4] max_queue_delay_microseconds: 60000000 }"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with triton(tmp_path_factory.mktemp("repository"), "--model-control-mode=explicit") as started:
        yield started


def connect(server, protocol=http):
    return protocol.InferenceServerClient(
        f"{HOST}:{server.http_port if protocol is http else server.grpc_port}"
    )


@pytest.fixture
def client(server):
    with connect(server) as opened:
        yield opened


def load(server, name, model, config="", file="model.onnx", threads=ONE_THREAD):
    """Gives the configuration as Triton has completed it."""
    (folder := server.repository / name / "1").mkdir(parents=True)
    (folder / file).write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    backend = "" if "backend:" in config else 'backend: "pumice"'
    (folder.parent / "config.pbtxt").write_text(f"{backend}\n{threads}\n{config}")
    with connect(server) as client:
        client.load_model(name)
        return client.get_model_config(name)


def tensor_for(name, array, protocol=http):
    return protocol.InferInput(name, array.shape, utils.np_to_triton_dtype(array.dtype)).set_data_from_numpy(
        array
    )


def infer(client, model, protocol=http, outputs=None, **arrays):
    wanted = outputs and [protocol.InferRequestedOutput(name) for name in outputs]
    return client.infer(model, [tensor_for(*each, protocol) for each in arrays.items()], outputs=wanted)


def at_once(server, model, requests):
    """The result or the error of each."""
    barrier = Barrier(len(requests))

    def send(request):
        with connect(server, grpc) as client:
            barrier.wait()
            try:
                return infer(client, model, grpc, **request)
            except Refused as error:
                return error

    with ThreadPoolExecutor(len(requests)) as pool:
        return list(pool.map(send, requests))


def statistics(client, model):
    return client.get_inference_statistics(model)["model_stats"][0]


def listed(config, role):
    return [(each["name"], each["data_type"], each["dims"]) for each in config[role]]


@pytest.fixture(scope="module")
def net(server):
    return load(server, "net", classifier(), "instance_group { count: 2 }")


def test_the_configuration_is_completed(net):
    assert net["max_batch_size"] == 32 and "dynamic_batching" in net
    assert listed(net, "input") == [("image", "TYPE_FP32", [3, 8, 8])]
    assert listed(net, "output") == [("logits", "TYPE_FP32", [5]), ("best", "TYPE_INT64", [1])]


def test_instances_on_the_cpu_share_its_cores(server, client):
    cores = len(os.sched_getaffinity(0))
    (group,) = load(server, "plain", classifier(), threads="")["instance_group"]
    assert (group["kind"], group["count"]) == (("KIND_GPU", 1) if HAS_GPU else ("KIND_CPU", min(cores, 2)))
    load(server, "three", classifier(), "instance_group { count: 3 kind: KIND_CPU }", threads="")
    assert f"each of the 3 instances on the CPU has {max(cores // 3, 1)} of" in server.log.read_text()
    for name in "plain", "three":
        assert_near(infer(client, name, image=images(2)).as_numpy("logits"), logits_of(images(2)))


@pytest.mark.parametrize("protocol", [http, grpc], ids=["http", "grpc"])
def test_32_clients_with_mixed_batches_each_get_their_own_answers(server, net, protocol):
    def work(seed):
        parts = np.split(images(40, seed), np.cumsum(np.random.default_rng(seed).integers(1, 5, 8)))
        with connect(server, protocol) as client:
            results = [infer(client, "net", protocol, image=part) for part in parts]
        return [np.concatenate([each.as_numpy(name) for each in results]) for name in ("logits", "best")]

    with ThreadPoolExecutor(32) as pool:
        for seed, (logits, best) in enumerate(pool.map(work, range(32))):
            assert_near(logits, logits_of(images(40, seed)))
            assert_near(best.ravel(), logits.argmax(1))


def test_requests_share_a_run_and_each_gets_only_what_it_asks_for(server, client):
    load(server, "joined", classifier(), FULL_BATCHES)
    requests = [{"image": images(1), "outputs": ["best"]}, {"image": images(3), "outputs": ["logits"]}]
    first, second = at_once(server, "joined", requests)
    assert first.as_numpy("logits") is None and first.as_numpy("best") == logits_of(images(1)).argmax()
    assert_near(second.as_numpy("logits"), logits_of(images(3)))
    # Triton counts a run before its answers leave.
    counts = statistics(client, "joined")
    assert (counts["execution_count"], counts["inference_count"]) == (1, 4)


def test_one_bad_request_fails_alone(server):
    load(server, "lookup", lookup(), FULL_BATCHES)
    answers = at_once(server, "lookup", [{"x": np.int64([[index]])} for index in (1, 9, 3, 4)])
    bad = answers.pop(1)
    assert "INVALID_ARGUMENT" in bad.status() and "index" in bad.message()
    assert [each.as_numpy("y").item() for each in answers] == [10, 30, 40]


@pytest.mark.parametrize(
    "image", [images(33), floats(1, 3, 8, 9), floats(3, 8, 8), images(1).astype(np.float64)]
)
def test_a_wrong_tensor_leaves_the_server_answering(client, net, image):
    with pytest.raises(Refused):
        infer(client, "net", image=image)
    assert_near(infer(client, "net", image=images(1)).as_numpy("logits"), logits_of(images(1)))


def test_a_client_that_dies_leaves_the_server_answering(server, client, net):
    busy = f"""import numpy as np, tritonclient.grpc as grpc
client = grpc.InferenceServerClient("{HOST}:{server.grpc_port}")
tensor = grpc.InferInput("image", [8, 3, 8, 8], "FP32").set_data_from_numpy(np.zeros((8, 3, 8, 8), "f"))
for _ in range(200): client.async_infer("net", [tensor], lambda result, error: None)
print(flush=True)
while True: client.infer("net", [tensor])"""
    with subprocess.Popen([sys.executable, "-c", busy], stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        process.kill()
    with socket.create_connection((HOST, server.http_port)) as leaving:
        leaving.sendall(b"POST /v2/models/net/infer HTTP/1.1\r\nhost: x\r\ncontent-length: 900\r\n\r\n{")
    assert_near(infer(client, "net", image=images(2)).as_numpy("logits"), logits_of(images(2)))


def test_inputs_and_outputs_in_shared_memory(server, client, net):
    memory = pytest.importorskip("tritonclient.utils.shared_memory")
    key, batch = f"/pumice-test-{server.http_port}", images(2)
    region = memory.create_shared_memory_region("region", key, 4096)
    try:
        # The input is not even aligned.
        memory.set_shared_memory_region(region, [batch], offset=1)
        client.register_system_shared_memory("region", key, 4096)
        image, logits = http.InferInput("image", batch.shape, "FP32"), http.InferRequestedOutput("logits")
        image.set_shared_memory("region", batch.nbytes, offset=1)
        logits.set_shared_memory("region", 40, offset=2048)
        client.infer("net", [image], outputs=[logits])
        assert_near(
            memory.get_contents_as_numpy(region, np.float32, [2, 5], offset=2048).copy(), logits_of(batch)
        )
        logits.set_shared_memory("region", 8, offset=2048)
        with pytest.raises(Refused):
            client.infer("net", [image], outputs=[logits])
    finally:
        client.unregister_system_shared_memory()
        memory.destroy_shared_memory_region(region)


@pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
@pytest.mark.parametrize("config", [FULL_BATCHES, "instance_group { kind: KIND_CPU }"], ids=["gpu", "cpu"])
@pytest.mark.parametrize("rows", [[4], [1, 3]], ids=["alone", "joined"])
def test_inputs_and_outputs_in_a_gpus_shared_memory(server, config, rows):
    memory = pytest.importorskip("tritonclient.utils.cuda_shared_memory")
    model = f"on_gpu_{len(rows)}_{len(config)}"
    load(server, model, classifier(), config)

    def send(count):
        name, batch = f"{model}_{count}", images(count, seed=count)
        region = memory.create_shared_memory_region(name, 8192, 0)
        memory.set_shared_memory_region(region, [batch])
        with connect(server, grpc) as client:
            client.register_cuda_shared_memory(name, memory.get_raw_handle(region), 0, 8192)
            image, logits = grpc.InferInput("image", batch.shape, "FP32"), grpc.InferRequestedOutput("logits")
            image.set_shared_memory(name, batch.nbytes)
            logits.set_shared_memory(name, 20 * count, offset=4096)
            result = client.infer(model, [image], outputs=[logits, grpc.InferRequestedOutput("best")])
            client.unregister_cuda_shared_memory(name)
        written = memory.get_contents_as_numpy(region, np.float32, [2048])[1024 : 1024 + 5 * count]
        assert_near(written.reshape(count, 5), logits_of(batch))
        assert_near(result.as_numpy("best").ravel(), logits_of(batch).argmax(1))

    with ThreadPoolExecutor(len(rows)) as pool:
        list(pool.map(send, rows))


def test_a_tensorrt_folder_needs_only_its_file_and_its_backend_changed(server, client):
    config = """platform: "tensorrt_plan"
    backend: "pumice"
    max_batch_size: 8
    input { name: "image" data_type: TYPE_FP16 format: FORMAT_NCHW dims: [3, 8, 8] }
    output { name: "best" data_type: TYPE_INT32 dims: [1] reshape { shape: [] } }
    instance_group { count: 2 profile: ["0"] }
    dynamic_batching { }
    optimization { cuda { graphs: true } }
    parameters { key: "execution_context_allocation_strategy" value { string_value: "STATIC" } }"""
    engine = pumice.build(classifier(), device="cpu", threads=1, max_shapes=(8, 3, 8, 8))
    assert len(load(server, "moved", engine.to_bytes(), config, "model.plan")["output"]) == 1
    batch = images(5).astype(np.float16)
    expected = logits_of(batch.astype(np.float32)).argmax(1).astype(np.int32)
    assert_near(infer(client, "moved", image=batch).as_numpy("best"), expected[:, None])
    assert "execution_context_allocation_strategy" in server.log.read_text()


def test_a_first_axis_that_is_time_is_not_taken_for_a_batch(server, client):
    model = one_input("y = Softmax <axis = 0> (x)", floats(2, 3), ["steps", 3])
    config = load(server, "steps", model)
    assert (config["max_batch_size"], config["input"][0]["dims"]) == (0, [-1, 3])
    assert_near(
        infer(client, "steps", x=floats(7, 3)).as_numpy("y"),
        run_in_onnx_runtime(model, {"x": floats(7, 3)})[0],
    )
    assert "depends on the other rows" in server.log.read_text()


def test_scalars_and_shapes_that_come_from_data(server, client):
    inputs = {"x": np.float32([0, 2, 0, 5]), "least": np.array(3, np.float32)}
    load(
        server,
        "found",
        make_model("g = Greater(x, least)  y = NonZero(g)  n = Neg(least)", inputs, outputs="y, n"),
    )
    for least, places in (1, [[1, 3]]), (9, [[]]):
        result = infer(client, "found", x=inputs["x"], least=np.float32([least]))
        assert result.as_numpy("y").tolist() == places and result.as_numpy("n").tolist() == [-least]


def test_open_sizes_come_from_the_dims_or_from_a_range(server, client):
    model = one_input("y = Relu(x)", floats(1, 3), ["batch", "width"])
    load(server, "dims", model, 'max_batch_size: 2 input { name: "x" data_type: TYPE_FP32 dims: [6] }')
    load(server, "range", model, 'parameters { key: "max_shapes" value { string_value: "x=2x9" } }')
    for name, x in ("dims", floats(2, 6)), ("range", floats(1, 4)), ("range", floats(2, 9)):
        assert_near(infer(client, name, x=x).as_numpy("y"), np.maximum(x, 0))
    with pytest.raises(Refused, match="takes 1 to 9"):
        infer(client, "range", x=floats(1, 10))


def test_an_engines_profiles_together_cover_the_batch(server, client):
    larger = {"min_shapes": (2, 3, 8, 8), "max_shapes": (6, 3, 8, 8)}
    engine = pumice.build(classifier(), device="cpu", threads=1, shapes=(1, 3, 8, 8), extra_profiles=[larger])
    assert load(server, "profiles", engine.to_bytes(), file="model.engine")["max_batch_size"] == 6
    for rows in 1, 6:
        assert_near(infer(client, "profiles", image=images(rows)).as_numpy("logits"), logits_of(images(rows)))


def test_a_sequences_control_input_reaches_the_model(server, client):
    inputs = {"x": floats(1, 1), "start": floats(1, 1)}
    model = make_model("y = Add(x, start)", inputs, shapes=dict.fromkeys(inputs, ("batch", 1)))
    config = """max_batch_size: 2 sequence_batching { control_input {
        name: "start" control { kind: CONTROL_SEQUENCE_START fp32_false_true: [0, 10] } } }"""
    assert [each["name"] for each in load(server, "sequence", model, config)["input"]] == ["x"]
    x = tensor_for("x", np.float32([[1]]))
    for sequence, is_first, y in (1, True, 11), (2, True, 11), (2, False, 1), (1, False, 1):
        result = client.infer(
            "sequence", [x], sequence_id=sequence, sequence_start=is_first, sequence_end=not is_first
        )
        assert result.as_numpy("y").item() == y


BAD_MODELS = {
    "name": (classifier(), 'input { name: "pixels" data_type: TYPE_FP32 dims: [3] }', 'name one of "image"'),
    "type": (classifier(), 'input { name: "image" data_type: TYPE_INT8 }', "the model has TYPE_FP32"),
    "dims": (
        classifier(),
        'max_batch_size: 2 output { name: "logits" dims: [6] }',
        r"the model has \[-1, 5\]",
    ),
    "batch": (classifier(4), "max_batch_size: 4", "takes 1 to 4 rows"),
    "open": (one_input("y = Relu(x)", floats(1, 3), ["batch", "width"]), "", "min_shapes and max_shapes"),
    "option": (classifier(), 'parameters { key: "precision" value { string_value: "fp17" } }', "fp17"),
    "ragged": (
        classifier(),
        'max_batch_size: 2 input { name: "image" allow_ragged_batch: true }',
        "is ragged",
    ),
    "file": (b"ftrt" + bytes(100), "", "TensorRT"),
}


@pytest.mark.parametrize("name", BAD_MODELS)
def test_a_model_that_cannot_be_served_says_why(server, client, name):
    model, config, words = BAD_MODELS[name]
    with pytest.raises(Refused, match=words):
        load(server, f"bad_{name}", model, config)
    assert client.is_server_live()


def test_the_manuals_configuration(server, client):
    (config,) = (
        block.text for block in all_blocks() if block.page == "docs/triton.md" and "parameters" in block.text
    )
    assert load(server, "manual", classifier(), config)["max_batch_size"] == 16
    assert_near(infer(client, "manual", image=images(3)).as_numpy("logits"), logits_of(images(3)), 1e-2)
    client.unload_model("manual")
