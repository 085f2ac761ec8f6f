"""Decoding and preprocessing, against Pillow."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps


def noise(width, height):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))


def pixels(cli, path, *flags, size=("h", "w")):
    return cli.outputs(cli.identity([1, *size, 3], "uint8"), "-i", path, *flags)[0][0].astype(int)


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize("size", [(13, 20), (150, 111)])
def test_resizing_is_antialiased_as_in_pillow(cli, interpolation, size):
    noise(97, 61).save("a.PNG")
    expected = noise(97, 61).resize(size[::-1], Image.Resampling[interpolation.upper()])
    assert np.abs(pixels(cli, "a.PNG", "--interpolation", interpolation, size=size) - expected).max() <= 1


def test_the_imagenet_preset(cli):
    noise(500, 375).save("a.png")
    cropped = np.asarray(noise(500, 375).resize((341, 256), Image.Resampling.BILINEAR))[16:240, 58:282]
    expected = (cropped / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    (actual,) = cli.outputs(cli.identity(["n", 3, 224, 224]), "-i", "a.png", "--preprocess", "imagenet")
    np.testing.assert_allclose(actual[0].transpose(1, 2, 0), expected, atol=0.018)


def test_bgr_with_its_own_scale_and_mean(cli):
    Image.new("RGB", (2, 2), (10, 20, 30)).save("a.png")
    flags = "--bgr", "--scale", "1/2", "--mean", "1,2,3", "--std", "2"
    (actual,) = cli.outputs(cli.identity([3, 2, 2]), "-i", "a.png", *flags)
    assert actual[:, 0, 0].tolist() == [7, 4, 1]


def test_letterbox(cli):
    Image.new("RGB", (16, 8), (9, 9, 9)).save("a.png")
    assert pixels(cli, "a.png", "--fit", "letterbox", size=(4, 4))[:, 0, 0].tolist() == [114, 9, 9, 114]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.JPG", "a.png"])
def test_a_photograph_is_turned_upright(cli, orientation, name):
    exif = Image.Exif()
    exif[0x0112] = orientation
    noise(9, 5).save(name, exif=exif, subsampling=0)
    with Image.open(name) as saved:
        assert np.abs(pixels(cli, name) - ImageOps.exif_transpose(saved)).max() <= 3


@pytest.mark.parametrize(
    ("mode", "name"), [("L", "a.png"), ("P", "a.png"), ("1", "a.png"), ("L", "a.jpeg"), ("CMYK", "a.jpg")]
)
def test_other_colour_modes(cli, mode, name):
    noise(8, 8).convert(mode).save(name, subsampling=0, progressive=True)
    with Image.open(name) as saved:
        assert np.abs(pixels(cli, name) - saved.convert("RGB")).max() <= 3


def test_transparency_lies_on_white_whatever_the_extension(cli):
    Image.new("RGBA", (1, 1), (0, 100, 0, 51)).save("really-a-png.jpg", "PNG")
    assert pixels(cli, "really-a-png.jpg").tolist() == [[[204, 224, 204]]]


def test_a_grey_model_and_a_batch_of_images(cli):
    for name, colour in ("a.png", "red"), ("b.png", "white"):
        Image.new("RGB", (7, 7), colour).save(name)
    (actual,) = cli.outputs(cli.identity(["n", 1, 4, 4]), "-i", "a.png", "-i", "b.png")
    np.testing.assert_allclose(actual[:, 0, 0, 0], [76 / 255, 1], rtol=1e-6)


def test_images_that_cannot_be_read(cli):
    model = cli.identity([1, 3, 4, 4])
    Path("cut.png").write_bytes((cli.example / "star.png").read_bytes()[:400])
    Path("page.jpg").write_text("<html>")
    noise(4, 4).save("a.bmp")
    cli.fails("run", model, "-i", "cut.png", error="image-damaged", says=["cut short"])
    cli.fails("run", model, "-i", "page.jpg", error="image-damaged", says=["neither JPEG nor PNG"])
    cli.fails("run", model, "-i", "a.bmp", error="input-format", says=["JPEG or PNG"])


def test_a_jpeg_that_is_cut_short_is_not_half_an_image(cli):
    noise(64, 64).save("a.jpg")
    Path("a.jpg").write_bytes(Path("a.jpg").read_bytes()[:1500])
    cli.fails("run", cli.identity([1, 3, 4, 4]), "-i", "a.jpg", error="image-damaged", says=["cut short"])
