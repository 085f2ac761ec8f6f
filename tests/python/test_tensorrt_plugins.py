"""The plugin nodes of TensorRT and mmdeploy, against their algorithms in NumPy or against ONNX Runtime."""

import numpy as np
import onnx
import pytest

from harness import assert_close, floats, ints, make_model, run_in_onnx_runtime


def node_model(op_type, inputs, outputs=1, domain="TRT", shapes=None, opset=13, **attributes):
    """The model names no opset for the node's domain, as when a graph editor has appended the node."""
    names = [f"y{i}" for i in range(outputs)]
    model = make_model("", inputs, opset, ", ".join(names), shapes=shapes)
    model.graph.node.append(onnx.helper.make_node(op_type, list(inputs), names, domain=domain, **attributes))
    return model


def standard(op_type, inputs, opset, **attributes):
    return run_in_onnx_runtime(node_model(op_type, inputs, domain="", opset=opset, **attributes), inputs)


def grid_boxes(*shape, side=12):
    """Corners on a coarse grid, so that some boxes are empty, some are flipped, and IoUs meet thresholds."""
    return np.random.default_rng(shape).integers(0, side, (*shape, 4)).astype(np.float32)


def distinct_scores(*shape):
    count = int(np.prod(shape))
    return (np.random.default_rng(shape).permutation(count).reshape(shape) / count).astype(np.float32)


def iou(a, b, extra=0):
    a, b = (np.r_[np.minimum(x[:2], x[2:]), np.maximum(x[:2], x[2:]) + np.float32(extra)] for x in (a, b))
    shared = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
    return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared) if shared > 0 else 0


def efficient_nms(boxes, scores, score_threshold, iou_threshold, max_output_boxes, **given):
    """`boxes` are corners, as [B, N, 1 or C, 4]."""
    images, most = len(scores), max_output_boxes
    counts, labels = np.zeros((images, 1), np.int32), np.zeros((images, most), np.int32)
    corners, merits = np.zeros((images, most, 4), scores.dtype), np.zeros((images, most), scores.dtype)
    boxes = np.broadcast_to(boxes, (*scores.shape, 4))
    for image in range(images):
        pairs = map(tuple, np.argwhere(scores[image] >= np.float32(score_threshold)))
        pairs = [pair for pair in pairs if pair[1] != given.get("background_class", -1)]
        kept = []
        for pair in sorted(pairs, key=lambda pair: -scores[image][pair])[:5000]:
            rivals = [other for other in kept if given.get("class_agnostic") or other[1] == pair[1]]
            if len(kept) < most and all(
                iou(boxes[image][pair], boxes[image][other]) < iou_threshold for other in rivals
            ):
                kept.append(pair)
        counts[image] = len(kept)
        for row, pair in enumerate(kept):
            corners[image, row], merits[image, row] = boxes[image][pair], scores[image][pair]
            labels[image, row] = pair[1]
    return [counts, corners, merits, labels]


EFFICIENT = {
    "score_threshold": 0.5,
    "iou_threshold": 0.25,
    "max_output_boxes": 50,
    "background_class": -1,
    "score_activation": 0,
    "box_coding": 0,
    "plugin_version": "1",
}


@pytest.mark.parametrize("domain", ["TRT", "trt", ""])
def test_a_plugin_node_is_known_in_any_domain(pumice, domain):
    inputs = {"boxes": grid_boxes(2, 30), "scores": distinct_scores(2, 30, 3)}
    model = node_model("EfficientNMS_TRT", inputs, 4, domain, **EFFICIENT)
    expected = efficient_nms(inputs["boxes"][:, :, None], inputs["scores"], **EFFICIENT)
    assert 0 < expected[0].min() < 50
    assert_close(pumice.run(model, inputs), expected, 0)


@pytest.mark.parametrize("box_classes", [1, 4])
@pytest.mark.parametrize(
    "changes",
    [
        {"max_output_boxes": 7},
        {"background_class": 0, "score_threshold": 0.0, "max_output_boxes": 200},
        {"class_agnostic": 1},
        {"class_agnostic": 1, "background_class": 2, "iou_threshold": 1.5},
        {"score_threshold": 2.0},
    ],
    ids=str,
)
def test_efficient_nms(pumice, box_classes, changes):
    inputs = {"boxes": grid_boxes(2, 40, box_classes, side=6), "scores": distinct_scores(2, 40, 4)}
    attributes = EFFICIENT | changes
    model = node_model("EfficientNMS_TRT", inputs, 4, **attributes)
    assert_close(pumice.run(model, inputs), efficient_nms(*inputs.values(), **attributes), 0)


def test_efficient_nms_takes_a_score_and_suppresses_an_overlap_that_equal_their_thresholds(pumice):
    boxes = np.array([[[0, 0, 4, 4], [0, 0, 2, 2], [8, 8, 9, 9]]], np.float32)
    inputs = {"boxes": boxes, "scores": np.array([[[0.9], [0.8], [0.5]]], np.float32)}
    count, found, _, _ = pumice.run(node_model("EfficientNMS_TRT", inputs, 4, **EFFICIENT), inputs)
    assert count == 2 and found[0, :2].tolist() == boxes[0, [0, 2]].tolist()


@pytest.mark.parametrize(("copies", "expected"), [(4989, 11), (5000, 0), (4000, 20)])
@pytest.mark.parametrize("classes", [1, 3])
def test_efficient_nms_looks_at_the_best_5000_candidates(pumice, copies, expected, classes):
    boxes = np.tile(np.array([0, 0, 1, 1], np.float32), (1, 5020, 1))
    boxes[0, copies : copies + 20] += 2 * np.arange(1, 21)[:, None]
    # The scores fall in steps that FP16 could not tell apart, and go round the classes.
    falling = np.linspace(1, 0.6, 5020, dtype=np.float32)
    inputs = {
        "boxes": boxes,
        "scores": (falling[:, None] * np.eye(classes, dtype="f")[np.arange(5020) % classes])[None],
    }
    model = node_model("EfficientNMS_TRT", inputs, 4, **EFFICIENT)
    count, _, scores, _ = pumice.run(model, inputs, "--precision", "fp16")
    assert count == classes + expected
    assert scores[0, classes:][:expected].tolist() == falling[copies:][:expected].tolist()


@pytest.mark.parametrize(("coding", "anchor_images"), [(1, 0), (1, 1), (1, 2), (0, 1)])
def test_efficient_nms_decodes_boxes_and_logits(pumice, coding, anchor_images):
    boxes, logits = floats(2, 30, 4, low=0.1), floats(2, 30, 3, low=-3, high=3)
    inputs = {"boxes": boxes, "scores": logits}
    first, second = boxes[..., :2], boxes[..., 2:]
    if anchor_images:
        inputs["anchors"] = anchors = floats(anchor_images, 30, 4, low=0.5, high=3, seed=1)
        first, second = first * anchors[..., 2:] + anchors[..., :2], anchors[..., 2:] * np.exp(second)
    corners = np.concatenate([first - second / 2, first + second / 2], -1)
    if coding == 0:
        corners = sum(np.sort(x.reshape(-1, 30, 2, 2), 2) for x in (boxes, anchors)).reshape(2, 30, 4)
    attributes = EFFICIENT | {"box_coding": coding, "score_activation": 1, "score_threshold": 0.7}
    expected = efficient_nms(corners[:, :, None], 1 / (1 + np.exp(-logits)), **attributes)
    assert_close(pumice.run(node_model("EfficientNMS_TRT", inputs, 4, **attributes), inputs), expected)


@pytest.mark.parametrize(("element", "precision"), [(np.float32, "fp16"), (np.float16, "fp32")])
def test_efficient_nms_with_a_range_of_shapes_in_half_precision(pumice, element, precision):
    def inputs_of(images, count):
        scores = np.round(distinct_scores(images, count, 3) * 1024) / 1024
        return {"boxes": grid_boxes(images, count).astype(element), "scores": scores.astype(element)}

    shapes = {"boxes": ["b", "n", 4], "scores": ["b", "n", 3]}
    flags = ["--precision", precision, "--strip"]
    for flag, sizes in ("--min-shape", "1x5"), ("--shape", "2x20"), ("--max-shape", "3x40"):
        flags += [flag, f"boxes={sizes}x4", flag, f"scores={sizes}x3"]
    model = node_model("EfficientNMS_TRT", inputs_of(1, 5), 4, shapes=shapes, **EFFICIENT)
    engine = pumice.build(model, *flags)
    for inputs in inputs_of(1, 5), inputs_of(3, 37):
        boxes = inputs["boxes"].astype(np.float32)[:, :, None]
        assert_close(pumice.run(engine, inputs), efficient_nms(boxes, inputs["scores"], **EFFICIENT), 0)


def batched_nms(boxes, scores, per_class, most, background, overlap):
    """Gives rows of corners, score, label and box, above a score of 0.25 and up to an IoU of 0.25."""
    rows = np.tile(np.array([0, 0, 0, 0, 0, -1, -1], np.float32), (len(scores), most, 1))
    for image, own in enumerate(np.broadcast_to(boxes, (*scores.shape, 4))):
        found = []
        for label in set(range(scores.shape[2])) - {background}:
            kept, merits = [], scores[image, :, label]
            for box in np.argsort(-merits)[:per_class]:
                if merits[box] > 0.25 and all(overlap(own[box, label], own[k, label]) <= 0.25 for k in kept):
                    kept.append(box)
            found += [[*own[box, label], merits[box], label, box] for box in kept]
        for row, values in enumerate(sorted(found, key=lambda values: -values[4])[:most]):
            rows[image, row] = values
    return rows


@pytest.mark.parametrize(
    ("op_type", "box_classes", "per_class", "most", "normalized", "caffe"),
    [
        ("BatchedNMS_TRT", 1, 12, 12, 1, 1),
        ("BatchedNMSDynamic_TRT", 3, 20, 20, 0, 1),
        ("BatchedNMSDynamic_TRT", 1, 100, 60, 0, 0),
    ],
)
def test_batched_nms(pumice, op_type, box_classes, per_class, most, normalized, caffe):
    boxes = grid_boxes(2, 40, box_classes) / (8 if normalized else 1)
    inputs = {"boxes": boxes, "scores": distinct_scores(2, 40, 3)}
    limits = {"topK": per_class, "keepTopK": most, "scoreThreshold": 0.25, "iouThreshold": 0.25}
    forms = {"isNormalized": normalized, "clipBoxes": normalized, "caffeSemantics": caffe}
    classes = {"shareLocation": int(box_classes == 1), "numClasses": 3, "backgroundLabelId": 1}
    extra = caffe and not normalized
    rows = batched_nms(*inputs.values(), per_class, most, 1, lambda a, b: iou(a, b, extra))
    counts = (rows[..., 5] >= 0).sum(1, np.int32, keepdims="Dynamic" in op_type)
    corners = rows[..., :4].clip(0, 1) if normalized else rows[..., :4]
    actual = pumice.run(node_model(op_type, inputs, 4, **limits, **forms, **classes), inputs)
    assert_close(actual, [counts, corners, rows[..., 4], rows[..., 5]], 0)


@pytest.mark.parametrize(("box_classes", "per_class"), [(1, 9), (3, -1)])
def test_mmdeploys_nms(pumice, box_classes, per_class):
    def overlap(a, b):
        return iou(a, b) if (a[2:] >= a[:2]).all() and (b[2:] >= b[:2]).all() else 0

    inputs = {"boxes": grid_boxes(2, 40, box_classes, side=5), "scores": distinct_scores(2, 40, 3)}
    limits = {"topk": per_class, "keep_topk": 90, "score_threshold": 0.25, "iou_threshold": 0.25}
    rest = {
        "num_classes": 3,
        "background_label_id": -1,
        "is_normalized": 0,
        "clip_boxes": 0,
        "return_index": 1,
    }
    rows = batched_nms(*inputs.values(), per_class if per_class > 0 else 40, 90, -1, overlap)
    labels, indices = rows[..., 5].astype(np.int32), rows[..., 6].astype(np.int32)
    if box_classes > 1:
        indices += 40 * labels.clip(0)
    actual = pumice.run(node_model("TRTBatchedNMS", inputs, 3, "mmdeploy", **limits, **rest), inputs)
    assert_close(actual, [rows[..., :5], labels, indices], 0)


@pytest.mark.parametrize(
    ("op_type", "shape"),
    [("MultiscaleDeformableAttnPlugin_TRT", (2, 5, 3, 4)), ("MMCVMultiScaleDeformableAttention", (2, 5, 12))],
)
def test_deformable_attention(pumice, op_type, shape):
    sizes, starts = ints([4, 6], [3, 2]), ints(0, 24)
    value, weights = floats(2, 30, 3, 4), floats(2, 5, 3, 2, 3)
    places = floats(2, 5, 3, 2, 3, 2, low=-0.3, high=1.3)
    expected = 0
    for level, ((height, width), start) in enumerate(zip(sizes, starts, strict=True)):
        maps = value[:, start : start + height * width].transpose(0, 2, 3, 1).reshape(6, 4, height, width)
        grid = places[:, :, :, level].swapaxes(1, 2).reshape(6, 5, 3, 2) * 2 - 1
        samples = standard("GridSample", {"x": maps, "grid": grid}, 16)[0].reshape(2, 3, 4, 5, 3)
        expected += np.einsum("bhdqp,bqhp->bqhd", samples, weights[:, :, :, level])
    inputs = {"value": value, "sizes": sizes, "starts": starts, "places": places, "weights": weights}
    model = node_model(op_type, inputs, im2col_step=64)
    assert_close(pumice.run(model, inputs), [expected.reshape(shape)])


@pytest.mark.parametrize(
    ("op_type", "names", "own"),
    [
        ("ModulatedDeformConv2d", "x offset mask w bias", {"group": 2, "deformable_group": 4}),
        ("MMCVModulatedDeformConv2d", "x offset mask w", {"groups": 2, "deform_groups": 4}),
        ("MMCVDeformConv2d", "x offset w", {"groups": 2, "deform_groups": 4, "padding": [1, 1, 2, 2]}),
    ],
)
@pytest.mark.recent_onnx_runtime
def test_deformable_convolutions(pumice, op_type, names, own):
    given = {"x": floats(2, 8, 7, 6), "w": floats(6, 4, 3, 2), "offset": 2 * floats(2, 48, 4, 8)}
    given |= {"bias": floats(6) * ("bias" in names), "mask": floats(2, 24, 4, 8) ** ("mask" in names)}
    window = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 2, 1, 2]}
    expected = standard("DeformConv", given, 19, group=2, offset_group=4, **window)
    inputs = {name: given[name] for name in names.split()}
    model = node_model(op_type, inputs, **{"stride": [2, 1], "dilation": [1, 2], "padding": [1, 2]} | own)
    assert_close(pumice.run(model, inputs), expected)


REGIONS = {
    "x": floats(2, 3, 9, 11),
    "rois": np.array([[1, 2, 15, 13], [4, 4, 4.5, 5], [-3, 0, 30, 9]], np.float32),
    "images": ints(1, 0, 1),
}
POOLING = {"output_height": 3, "output_width": 2, "spatial_scale": 0.5}


@pytest.mark.parametrize(
    ("own", "mode", "placement"),
    [
        ({}, "avg", "half_pixel"),
        ({"mode": 0, "coordinate_transformation_mode": 0}, "max", "output_half_pixel"),
    ],
)
def test_roi_align(pumice, own, mode, placement):
    expected = standard(
        "RoiAlign", REGIONS, 16, mode=mode, coordinate_transformation_mode=placement, **POOLING
    )
    inputs = REGIONS | {"images": REGIONS["images"].astype(np.int32)}
    assert_close(pumice.run(node_model("ROIAlign_TRT", inputs, **own, **POOLING), inputs), expected)


def test_mmcv_roi_align(pumice):
    inputs = {"x": REGIONS["x"], "rois": np.c_[REGIONS["images"], REGIONS["rois"]].astype(np.float32)}
    model = node_model("MMCVRoiAlign", inputs, mode="avg", aligned=1, sampling_ratio=2, **POOLING)
    assert_close(pumice.run(model, inputs), standard("RoiAlign", REGIONS, 16, sampling_ratio=2, **POOLING))
    assert '"max"' in pumice.refusal(node_model("MMCVRoiAlign", inputs, mode="max", **POOLING))


@pytest.mark.parametrize(
    ("number", "mode", "padding"),
    [(0, "bilinear", "zeros"), (1, "nearest", "border"), (2, "bicubic", "reflection")],
)
def test_grid_sampler(pumice, number, mode, padding):
    inputs, aligns = {"x": floats(2, 3, 5, 6), "grid": 1.4 * floats(2, 4, 3, 2)}, number % 2
    model = node_model(
        "grid_sampler", inputs, interpolation_mode=number, padding_mode=number, align_corners=aligns
    )
    expected = standard("GridSample", inputs, 16, mode=mode, padding_mode=padding, align_corners=aligns)
    assert_close(pumice.run(model, inputs), expected)


@pytest.mark.parametrize(("aligns", "placement"), [(0, "half_pixel"), (1, "align_corners")])
def test_bicubic_interpolation(pumice, aligns, placement):
    inputs = {"x": floats(1, 2, 5, 4)}
    model = node_model("TRTBicubicInterpolate", inputs, scale_factor=[2.0, 3.0], align_corners=aligns)
    given = inputs | {"roi": floats(0), "scales": np.array([1, 1, 2, 3], np.float32)}
    expected = standard("Resize", given, 13, mode="cubic", coordinate_transformation_mode=placement)
    assert_close(pumice.run(model, inputs), expected)


def test_instance_normalization(pumice):
    inputs = {"x": floats(2, 3, 4, 5), "scale": floats(3), "bias": floats(3, seed=1)}
    actual = pumice.run(node_model("TRTInstanceNormalization", inputs, epsilon=0.1), inputs)
    assert_close(actual, standard("InstanceNormalization", inputs, 13, epsilon=0.1))


def test_scaled_dot_product_attention(pumice):
    inputs = {"q": floats(2, 5, 4), "k": floats(2, 7, 4), "v": floats(2, 7, 4, seed=1), "mask": floats(5, 7)}
    weights = np.exp(inputs["q"] @ inputs["k"].swapaxes(1, 2) / 2 + inputs["mask"])
    weights /= weights.sum(-1, keepdims=True)
    actual = pumice.run(node_model("ScaledDotProductAttentionTRT", inputs, 2), inputs)
    assert_close(actual, [weights @ inputs["v"], weights])


def test_gather_top_k(pumice):
    inputs = {"x": floats(2, 6, 3), "indices": ints([5, 0], [2, 2])}
    expected = np.take_along_axis(inputs["x"], inputs["indices"][..., None], 1)
    assert_close(pumice.run(node_model("GatherTopk", inputs), inputs), [expected], 0)


def test_grid_priors(pumice):
    inputs = {"anchors": floats(2, 4), "rows": floats(3), "columns": floats(5)}
    expected = [a + [8 * x, 16 * y] * 2 for y in range(3) for x in range(5) for a in inputs["anchors"]]
    actual = pumice.run(node_model("GridPriorsTRT", inputs, stride_h=16, stride_w=8), inputs)
    assert_close(actual, [np.array(expected, np.float32)])


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"box_coding": 2}, "box_coding"),
        ({"iou_threshold": None}, "iou_threshold"),
        ({"max_output_boxes": 0}, "max_"),
    ],
)
def test_a_wrong_attribute_is_named(pumice, changes, named):
    inputs = {"boxes": grid_boxes(1, 4), "scores": distinct_scores(1, 4, 2)}
    message = pumice.refusal(node_model("EfficientNMS_TRT", inputs, 4, **EFFICIENT | changes))
    assert "EfficientNMS_TRT" in message and named in message
