"""pumice explain. GPU reports use the cost model, so they are the same on every machine."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from onnx import helper

ORIN = "--target", "sm_87", "--no-run"


def chain(cli, widths, path="model.onnx", names=None, edit=lambda weights: weights):
    """3x3 convolutions between these widths."""
    rng, nodes, constants = np.random.default_rng(0), [], {}
    for i in range(1, len(widths)):
        constants[f"w{i}"] = edit(rng.normal(size=(widths[i], widths[i - 1], 3, 3)).astype("f"))
        name = names[i - 1] if names else f"conv{i}"
        nodes.append(helper.make_node("Conv", [f"t{i - 1}", f"w{i}"], [f"t{i}"], name, pads=[1] * 4))
    return cli.model(nodes, {"t0": ("f", [4, widths[0], 64, 64])}, [f"t{len(widths) - 1}"], constants, path)


def two_of_four(weights):
    weights[:, 0::2] = 0
    return weights


def convolutions(report):
    return [layer for layer in report["layers"] if layer["operation"] == "Conv"]


def test_json_keeps_its_contract_for_a_gpu_that_is_not_here(cli):
    report = cli.json("explain", chain(cli, [64, 64], edit=two_of_four), *ORIN, "--precision", "fp16")
    assert (report["device"], report["target"], report["dla_subgraphs"]) == ("cuda", "sm_87", 0)
    (layer,) = convolutions(report)
    assert (layer["nodes"], layer["device"], layer["precision"]) == (["conv1"], "cuda", "fp16")
    assert layer["kernel"]
    assert layer["time_ms"] > 0
    assert layer["time_source"] == "estimated"
    assert layer["sparsity"] == {"pattern": True, "permitted": True, "used": True}
    assert all({"rule", "why", "fix"} <= decision.keys() for decision in layer["decisions"])


def test_a_saved_engine_is_measured_where_it_can_run(cli):
    cli.ok("build", chain(cli, [16, 16], edit=two_of_four), "--device", "cpu", "--strip", "-o", "engine")
    (layer,) = convolutions(cli.json("explain", "engine"))
    assert layer["time_source"] == "measured"
    assert layer["sparsity"] == {"pattern": True, "permitted": False, "used": False}
    assert "not permitted" in cli.ok("explain", "engine").stdout


def test_fp32_on_a_gpu_is_the_first_finding_and_its_cost_is_about_right(cli):
    model = chain(cli, [128, 128, 128])
    before, after = (cli.json("explain", model, *ORIN, "--precision", type) for type in ("fp32", "fp16"))
    finding = before["findings"][0]
    assert "--precision fp16" in finding["fix"]
    assert finding["cost_ms"] == pytest.approx(before["time_ms"] - after["time_ms"], rel=0.25)


def test_a_plain_dense_model_is_not_blamed_for_being_dense(cli):
    report = cli.json("explain", chain(cli, [64, 64]), *ORIN, "--precision", "fp16")
    assert not [finding for finding in report["findings"] if finding["rule"].startswith("sparse")]


def test_one_bad_group_is_on_the_first_screen_and_force_mends_it(cli):
    def nearly(weights):
        two_of_four(weights)[17, 40, 0, 2] = 1e-3
        return weights

    flags = chain(cli, [128, 128], edit=nearly), *ORIN, "--precision", "fp16"
    first_screen = " ".join(" ".join(cli.ok("explain", *flags).stdout.splitlines()[:24]).split())
    assert "sparse-pattern" in first_screen
    assert "1 of its 36864 groups" in first_screen
    assert "--sparsity force" in first_screen
    assert convolutions(cli.json("explain", *flags, "--sparsity", "force"))[0]["sparsity"]["used"]


def test_a_saved_engine_predicts_the_gain_unless_it_is_stripped(cli):
    def nearly(weights):
        two_of_four(weights)[0, 0, 0, 0] = 1e-3
        return weights

    model = chain(cli, [128, 128], edit=nearly)
    flags = "--target", "sm_87", "--precision", "fp16", "--no-tune"
    for strip in ((), ("--strip",)):
        done = cli.call("build", model, *flags, *strip, "-o", "engine")
        if "NVRTC" in done.stderr and done.returncode != 0:
            pytest.skip("needs NVRTC")
        finding = cli.json("explain", "engine", "--no-run")["findings"][0]
        assert finding["rule"] == "sparse-pattern"
        assert (finding["cost_ms"] > 0) == ("It would then run sparse" in finding["fix"]) == (not strip)


def test_odd_widths_are_named_and_the_next_good_width_adds_almost_no_time(cli):
    odd, good = chain(cli, [64, 67, 64], "odd.onnx"), chain(cli, [64, 80, 64], "good.onnx")
    flags = *ORIN, "--precision", "fp16"
    report = cli.json("explain", odd, "--vs", good, *flags)
    (finding,) = (finding for finding in report["findings"] if finding["rule"] == "odd-widths")
    assert re.search(r"67 (in|out)put channels \(a good width is 64 or 80\)", finding["why"])
    assert report["vs"]["time_ms"] <= 1.05 * report["time_ms"]
    assert "odd-widths" not in [finding["rule"] for finding in report["vs"]["findings"]]
    assert "64x67 -> 64x80" in cli.ok("explain", odd, "--vs", good, *flags).stdout


@pytest.mark.parametrize(
    ("other", "cause"),
    [(["--vs-flags=--precision fp32"], "precision"), (["--vs", "renamed.onnx"], "sparsity")],
)
def test_differences_add_up_to_the_whole(cli, other, cause):
    chain(cli, [128, 128, 128], "renamed.onnx", ["a", "b"], two_of_four)
    report = cli.json("explain", chain(cli, [128, 128, 128]), *ORIN, "--precision", "fp16", *other)
    changes = [match["vs_time_ms"] - match["time_ms"] for match in report["differences"]]
    assert sum(changes) == pytest.approx(report["vs"]["time_ms"] - report["time_ms"])
    assert [match["cause"] for match in report["differences"] if "conv" in match["name"]].count(cause) == 2


def test_one_layers_story(cli):
    model = chain(cli, [16, 16, 32])
    story = cli.ok("explain", model, *ORIN, "--layer", "conv2").stdout
    assert "4x32x64x64" in story
    assert "declined sparse-pattern" in story
    cli.fails("explain", model, *ORIN, "--layer", "CONV", error="layer-name", says=['"conv1" or "conv2"'])


def test_names_stay_text(cli):
    name = '</script><img src=x onerror="alert(1)">\x1b[2J\n'
    model = chain(cli, [16, 16], names=[name])
    text = cli.ok("explain", model, *ORIN, "--json", "report.json", "--html", "page.html").stdout
    assert "\x1b" not in text + cli.ok("explain", model, *ORIN, "--layer", name).stdout
    assert convolutions(json.loads(Path("report.json").read_text()))[0]["nodes"] == [name]
    page = Path("page.html").read_text()
    data = json.loads(re.search(r'type="application/json">(.*?)</script>', page, re.DOTALL)[1])
    assert convolutions(data["report"])[0]["nodes"] == [name]
    assert "<img" not in page
    assert "http" not in page.replace("http-equiv", "")


def test_layers_are_linked_through_what_costs_no_layer(cli):
    nodes = [
        helper.make_node("Conv", ["x", "v"], ["a"], "left"),
        helper.make_node("Conv", ["x", "w"], ["b"], "right", pads=[1] * 4),
        helper.make_node("Concat", ["a", "b"], ["c"], "concat", axis=1),
        helper.make_node("Conv", ["c", "u"], ["y"], "join"),
    ]
    shapes = {"v": (16, 16, 1, 1), "w": (16, 16, 3, 3), "u": (16, 32, 1, 1)}
    model = cli.model(
        nodes, {"x": ("f", [1, 16, 8, 8])}, ["y"], {k: np.ones(v, "f") for k, v in shapes.items()}
    )
    join = convolutions(cli.json("explain", model, *ORIN, "--precision", "fp16"))[-1]
    assert [tensor["name"] for tensor in join["inputs"]] == ["a", "b"]


def test_the_page_works_in_a_browser_at_2000_layers(cli):
    browser = shutil.which("chromium") or pytest.skip("needs Chromium")
    names = ["</script><img src=x>", *(f"conv{i}" for i in range(1, 2000))]
    cli.ok("explain", chain(cli, [4] * 2001, names=names), *ORIN, "--html", "page.html")
    script = """<script>
      byId("search").value = "CONV199"; byId("search").oninput();
      [...document.querySelectorAll(".row")].find((row) => row.textContent.includes("img")).click();
    </script>"""
    Path("page.html").write_text(Path("page.html").read_text().replace("</body>", script))
    flags = "--headless", "--no-sandbox", "--disable-background-networking", f"--user-data-dir={cli.folder}"
    page = cli.call(*flags, "--dump-dom", (cli.folder / "page.html").as_uri(), program=browser).stdout
    assert page.count('<div class="row') >= 2000
    assert re.search(r">11 of 20\d\d layers<", page)
    assert ">&lt;/script&gt;&lt;img src=x&gt;</b>" in page
    assert "<img" not in re.sub(r'title="[^"]*"', "", page)


def test_the_page_of_rules_is_current(cli):
    page = cli.example.parents[1] / "docs/rules.md"
    assert page.read_text() == cli.ok("rules").stdout, "run: build/pumice rules > docs/rules.md"


def test_every_layer_is_linked_copies_included(cli):
    nodes = [
        helper.make_node("Conv", ["x", "v"], ["a"], "conv"),
        helper.make_node("Concat", ["a", "x"], ["c"], "concat", axis=1),
        helper.make_node("Conv", ["c", "u"], ["d"], "join", pads=[1] * 4),
        helper.make_node("Transpose", ["d"], ["y"], "turn", perm=[0, 3, 1, 2]),
    ]
    weights = {"v": np.ones((16, 16, 1, 1), "f"), "u": np.ones((16, 32, 3, 3), "f")}
    model = cli.model(nodes, {"x": ("f", [1, 16, 8, 8])}, ["y", "d"], weights)
    for flags in (ORIN, ("--device", "cpu", "--no-run")):
        layers = cli.json("explain", model, *flags, "--precision", "fp16")["layers"]
        written, read = {"x"}, set()
        for layer in layers:
            names = {tensor["name"] for tensor in layer["inputs"]}
            assert names, layer["name"]
            assert names <= written, layer["name"]
            read |= names
            written |= {tensor["name"] for tensor in layer["outputs"]}
        assert {name.split()[0] for name in written - read} <= {"y", "d"}
        assert ("Copy" in [layer["operation"] for layer in layers]) or flags != ORIN


def test_a_cpu_has_a_roofline_measured_or_modelled(cli):
    flags = chain(cli, [64, 64]), "--device", "cpu", "--threads", "1"
    for extra, device in (((), "1 thread of this CPU"), (("--no-run",), "a typical core")):
        roofline = cli.json("explain", *flags, *extra)["roofline"]
        assert roofline["device"] == device
        assert min(roofline["memory_gb_per_s"], roofline["tera_operations"]["fp32"]) > 0
    assert "at the device's peak" in cli.ok("explain", *flags, "--no-run", "--layer", "conv1").stdout
