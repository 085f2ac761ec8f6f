"""`pumice prune --pattern 2:4`."""

from pathlib import Path

import numpy as np
import onnx
import prune_models as models
import pytest
from prune_models import Net, error_of, images, is_two_of_four, weights_of


def prune(cli, *flags, output="out.onnx"):
    return cli.json("prune", "model.onnx", "--pattern", "2:4", "-o", output, "--threads", 1, *flags)


def data(cli, count=96, **options):
    return "--data", cli.save("data.npy", images(count, **options))


def patterns(cli, path):
    layers = cli.json("explain", path, "--device", "cpu", "--no-run")["layers"]
    return [layer["sparsity"]["pattern"] for layer in layers if layer.get("sparsity")]


def reasons(report, rule):
    return {each["node"]: each["why"] for each in report["nodes"] if each["rule"] == rule}


def test_keeps_the_two_largest_of_each_four_input_channels(cli):
    net = Net(channels=8)
    net.save(net.conv("x", 5, 3, name="only"))
    prune(cli)
    runs = np.moveaxis(weights_of("model.onnx")["only"], 1, -1).reshape(-1, 4)
    expected = np.where(abs(runs) >= np.sort(abs(runs))[:, 2:3], runs, 0)
    assert np.array_equal(np.moveaxis(weights_of("out.onnx")["only"], 1, -1).reshape(-1, 4), expected)


def test_permutation_spreads_the_weights_that_matter_over_the_runs(cli):
    net = Net()
    x = net.op("Relu", net.norm(net.conv("x", 16, 3)))
    weights = net.filters(5, 16, 3, 3)
    weights[:, 8:] = 0
    net.save(net.op("Conv", x, weights, name="reader"))
    assert prune(cli)["counts"]["channels_moved"] > 0
    assert is_two_of_four(weights_of("out.onnx")["reader"])
    assert error_of("out.onnx") < 1e-6
    prune(cli, "--no-permute")
    assert error_of("out.onnx") > 0.1


# A shuffle's channels keep their order.
@pytest.mark.parametrize("topology", [each for each in models.TOPOLOGIES if each is not models.shuffle])
def test_permutation_keeps_the_function(cli, topology):
    """Whole runs of four channels are silent, so a good order loses next to nothing, and a wrong edit all."""
    net = Net(hollow=True)
    net.save(topology(net))
    report = prune(cli, *data(cli))
    assert report["counts"]["channels_moved"] > 0
    assert sum(patterns(cli, "out.onnx")) >= report["counts"]["sparse_layers"] > 0
    # These two repeat each channel within its run, where no order helps.
    assert error_of("out.onnx") < (0.2 if topology in (models.flatten, models.depthwise) else 0.05)


@pytest.mark.parametrize("topology", [models.residual, models.groups, models.tokens])
def test_a_refit_beats_magnitudes(cli, topology):
    net = Net()
    net.save(topology(net))
    prune(cli, output="plain.onnx")
    report = prune(cli, *data(cli))
    assert error_of("out.onnx") < 0.75 * error_of("plain.onnx")
    assert report["errors"][0]["relative"] == pytest.approx(error_of("out.onnx"), rel=0.3)
    names = [[node.name for node in onnx.load(path).graph.node] for path in ("model.onnx", "out.onnx")]
    assert names[0] == names[1]


@pytest.mark.parametrize(
    "window",
    [
        {"pads": [0, 1, 2, 0], "strides": [2, 1]},
        {"pads": [2] * 4, "dilations": [2, 1]},
        {"auto_pad": "SAME_UPPER", "strides": [2, 2]},
        {"auto_pad": "SAME_LOWER", "strides": [2, 2]},
        {"auto_pad": "VALID"},
    ],
)
def test_a_refit_finds_weights_that_stand_in_for_those_removed(cli, window):
    """The 8 channels are mixtures of 2, so any 2 of each 4 can do it all, if the windows are read rightly."""
    net = Net(channels=2)
    net.save(net.conv(net.conv("x", 8), 5, 3, name="reader", **window))
    prune(cli, *data(cli, 400, channels=2))
    assert is_two_of_four(weights_of("out.onnx")["reader"])
    assert error_of("out.onnx", channels=2) < 0.03


def test_a_wide_layer_is_refitted_as_well_as_a_narrow_one(cli):
    """Its products and its inverses go by blocks, through the CPU engine."""
    net = Net()
    net.save(net.conv(net.conv("x", 48), 64, 3, name="reader"))
    prune(cli, *data(cli, 200))
    assert is_two_of_four(weights_of("out.onnx")["reader"])
    assert error_of("out.onnx") < 0.01


@pytest.mark.parametrize("stored_as_codes", [False, True])
def test_a_qdq_model_stays_one(cli, stored_as_codes):
    net = Net()
    net.save(models.quantized(net, stored_as_codes))
    prune(cli, output="plain.onnx")
    prune(cli, *data(cli))
    assert error_of("out.onnx") < 0.85 * error_of("plain.onnx")
    assert weights_of("out.onnx")["middle"].dtype == (np.int8 if stored_as_codes else np.float32)
    layers = cli.json("explain", "out.onnx", "--target", "sm_87", "--sparsity", "always")["layers"]
    used = [layer["precision"] for layer in layers if (layer.get("sparsity") or {}).get("used")]
    assert used == ["int8", "int8"]


def test_says_why_each_layer_stays_dense(cli):
    net = Net()
    net.conv("x", 8, name="unused")
    x = net.block(net.conv(net.block("x", 16, name="stem"), 16, 3, group=16, name="each"), 16, name="mine")
    x = net.op(
        "MatMul", net.filters(models.SIZE, models.SIZE), net.block(x, 8, name="fine"), name="left", width=8
    )
    net.save(x)
    report = prune(cli, "--skip", "mi*", *data(cli))
    why = reasons(report, "prune-pattern")
    assert "3 input channels" in why["stem"]
    assert "depthwise" in why["each"]
    assert "--skip" in why["mine"]
    assert "left operand" in why["left"]
    assert [name for name, weights in weights_of("out.onnx").items() if (weights == 0).any()] == ["fine"]


def test_pruning_twice_changes_nothing(cli):
    net = Net()
    net.save(models.residual(net), path="dense.onnx")
    cli.ok("prune", "dense.onnx", "--pattern", "2:4", "-o", "model.onnx")
    assert prune(cli, *data(cli))["counts"]["pruned_layers"] == 0
    assert error_of("out.onnx") == 0


def test_only_if_faster_prunes_what_the_target_then_runs_sparse(cli):
    net = Net(channels=8)
    net.save(net.conv(net.block(net.block("x", 256, name="narrow"), 256, 3, name="wide"), 8, name="last"))
    target = "--target", "sm_87", "--shape", "x=16x8x6x6"
    report = prune(cli, "--only-if-faster", *target)
    sparse = {name for name, weights in weights_of("out.onnx").items() if is_two_of_four(weights)}
    assert "wide" in sparse
    assert "narrow" not in sparse
    assert "sm_87" in reasons(report, "prune-no-gain")["narrow"]
    assert report["after"]["time_ms"] < report["before"]["time_ms"]
    cli.fails(
        *("prune", "model.onnx", "--pattern", "2:4", "--only-if-faster", "--device", "cpu", "-o", "cpu.onnx"),
        error="prune-target",
    )


def test_only_if_faster_never_makes_the_whole_model_slower(cli):
    model = cli.shared("data/cifar10/resnet20.onnx")
    flags = "--pattern", "2:4", "--only-if-faster", "--target", "sm_87", "--shape", "64x3x32x32"
    report = cli.json("prune", model, *flags, "--no-permute", "-o", "out.onnx")
    assert report["after"]["time_ms"] <= report["before"]["time_ms"]


def test_a_fixed_batch_is_filled_from_single_samples(cli):
    net = Net(batch=7)
    net.save(models.chain(net))
    prune(cli, output="plain.onnx")
    prune(cli, *data(cli, 60))
    assert error_of("out.onnx") < 0.8 * error_of("plain.onnx")


@pytest.mark.parametrize(
    ("flags", "error", "says"),
    [
        ([], "usage", "--pattern 2:4"),
        (["--pattern", "1:4"], "usage", '"1:4"'),
        (["--pattern", "2:4", "--channels", "0.5"], "usage", "channels first"),
        (["--pattern", "2:4", "--tied"], "usage", "--tied"),
        (["--pattern", "2:4", "--skip", "nothing*"], "prune-skip", '"nothing*"'),
        (["--pattern", "2:4", "--data", "nan.npy"], "data-not-finite", "NaN"),
        (["--channels", "0.5", "--only-if-faster"], "usage", "--only-if-faster"),
        (["--channels", "half"], "usage", '"half"'),
        (["--channels", "1"], "usage", "below 1"),
        (["--channels", "nan"], "usage", "below 1"),
        (["--speedup", "0.5"], "usage", "above 1"),
    ],
)
def test_refuses_bad_input(cli, flags, error, says):
    net = Net()
    net.save(models.chain(net))
    cli.save("nan.npy", images(4) * np.nan)
    cli.fails("prune", "model.onnx", "-o", "out.onnx", *flags, error=error, says=[says])


def test_never_overwrites_its_input(cli):
    net = Net()
    before = Path(net.save(models.chain(net))).read_bytes()
    cli.fails("prune", "model.onnx", "--pattern", "2:4", "-o", "./model.onnx", error="usage")
    assert Path("model.onnx").read_bytes() == before
