"""The back end of `torch.compile`, on the GPU where there is one."""

import pytest

import pumice

torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")
pytestmark = pytest.mark.filterwarnings("error:a graph runs in PyTorch")
nn = torch.nn
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(autouse=True)
def engines(monkeypatch):
    """Those that are built."""
    built, build = [], pumice.build
    monkeypatch.setattr(
        pumice, "build", lambda *args, **options: built.append(build(*args, **options)) or built[-1]
    )
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    torch.manual_seed(0)
    torch.compiler.reset()
    return built


def compiled(model, **options):
    from pumice.torch_backend import backend

    return torch.compile(model, backend=backend, options={"threads": 1, "tune": False, **options})


def network():
    norm = nn.BatchNorm2d(8)
    norm.running_mean.normal_()
    layers = nn.Conv2d(3, 8, 3), norm, nn.ReLU(inplace=True), nn.Flatten(2), nn.Linear(36, 4)
    return nn.Sequential(*layers).to(DEVICE).eval()


def check(fast, model, count, tolerance=1e-5):
    x = torch.randn(count, 3, 8, 8, device=DEVICE)
    torch.testing.assert_close(fast(x), model(x), atol=tolerance, rtol=tolerance)


def test_one_export_serves_the_shapes_after_the_first_with_the_weights_as_constants(engines):
    model = network()
    fast = compiled(model, precision="fp16")
    with torch.inference_mode():
        for count in 2, 2, 3, 5, 9, 3:
            check(fast, model, count, 1e-2)
    assert [len(engine.inputs) for engine in engines] == [1, 1]
    assert {(engine.device, engine.precision) for engine in engines} == {(DEVICE, "fp16")}


@pytest.mark.parametrize(
    ("function", "exports"),
    [
        (lambda x, n: x.reshape(x.shape[0] * 2, -1) * x.shape[0] + torch.arange(2, device=DEVICE), 1),
        (lambda x, n: x * n, 3),
        (lambda x, n: (x + 1, x.shape[0] * 2), 3),
    ],
)
def test_sizes_as_numbers_follow_the_shapes(engines, function, exports):
    from pumice.torch_backend import backend

    fast = torch.compile(function, backend=backend, dynamic=True, options={"threads": 1, "tune": False})
    for count in 3, 5, 9:
        x = torch.randn(count, 4, device=DEVICE)
        torch.testing.assert_close(fast(x, count + 7), function(x, count + 7))
    assert len(engines) == exports


@torch.no_grad()
def test_new_weights_are_never_ignored():
    model, other = network(), network()
    fast = compiled(model)
    check(fast, model, 2)
    check(compiled(other), other, 2)
    model[1].running_var.mul_(3)
    check(fast, model, 2)


def test_training_through_it_is_an_error():
    model = nn.Linear(3, 2).to(DEVICE)
    x = torch.randn(4, 3, device=DEVICE)
    y = compiled(model)(x)
    torch.testing.assert_close(y, model(x))
    with pytest.raises(pumice.UnsupportedError, match="no gradients"):
        y.sum().backward()


@pytest.mark.parametrize(
    ("function", "words"),
    [(lambda x: x.add_(1) * 2, "in place"), (lambda x: (x[0], x + 1), "a view of an input")],
)
def test_what_an_engine_cannot_do_runs_in_pytorch_with_a_warning(function, words):
    x = torch.randn(4, 3, device=DEVICE)
    own, expected = x.clone(), x.clone()
    with pytest.warns(UserWarning, match=words):
        torch.testing.assert_close((compiled(function)(own), own), (function(expected), expected))
    with pytest.raises(pumice.UnsupportedError, match=words):
        compiled(function, fallback=False)(own)


@pytest.mark.parametrize("function", [lambda x: nn.functional.dropout(x), lambda x: x + torch.rand_like(x)])
def test_random_numbers_are_those_of_pytorchs_seed(function):
    def two_runs(each):
        torch.manual_seed(3)
        return [each(torch.ones(100, device=DEVICE)) for _ in range(2)]

    with pytest.warns(UserWarning, match="draws random numbers"):
        torch.testing.assert_close(two_runs(compiled(function)), two_runs(function))
