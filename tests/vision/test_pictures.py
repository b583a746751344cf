"""Tests that do not need the `vision` extra: decoding photos, naming files, and the error for a missing extra."""

import struct

import numpy as np
import pytest
from PIL import ExifTags, Image

from hoi_jax import InputError
from hoi_jax.vision.failures import UnreadableMediaError
from hoi_jax.vision.media import find_media, redact_url, walk_media
from hoi_jax.vision.pictures import read_photo
from tests.vision.helpers import (
    PERSON_BOX,
    SCENE_SIZE,
    compute_mean_difference,
    detect_rectangles,
    draw_scene,
)

Transpose = Image.Transpose
STORED_TRANSPOSITIONS = {
    2: Transpose.FLIP_LEFT_RIGHT,
    3: Transpose.ROTATE_180,
    4: Transpose.FLIP_TOP_BOTTOM,
    5: Transpose.TRANSPOSE,
}
STORED_TRANSPOSITIONS |= {6: Transpose.ROTATE_90, 7: Transpose.TRANSVERSE, 8: Transpose.ROTATE_270}


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp", ".avif"])
@pytest.mark.parametrize("orientation", STORED_TRANSPOSITIONS)
def test_photos_are_upright(tmp_path, suffix, orientation):
    exif, path = Image.Exif(), tmp_path / f"a{suffix}"
    exif[ExifTags.Base.Orientation] = orientation
    draw_scene().transpose(STORED_TRANSPOSITIONS[orientation]).save(path, exif=exif)
    picture = read_photo(path)
    assert picture.size == picture.image.size == SCENE_SIZE
    assert compute_mean_difference(picture.image, draw_scene()) < 4


@pytest.mark.parametrize("orientation", STORED_TRANSPOSITIONS)
def test_heic_is_upright_and_only_its_primary_image_is_read(tmp_path, orientation):
    pytest.importorskip("pillow_heif").register_heif_opener()
    exif, path = Image.Exif(), tmp_path / "IMG_1.HEIC"
    exif[ExifTags.Base.Orientation] = orientation
    stored = draw_scene().transpose(STORED_TRANSPOSITIONS[orientation])
    stored.save(path, exif=exif.tobytes(), thumbnails=[64], save_all=True, append_images=[Image.new("RGB", (200, 200))])
    picture = read_photo(find_media([tmp_path])[0].path)
    assert picture.size == picture.image.size == SCENE_SIZE
    assert compute_mean_difference(picture.image, draw_scene()) < 4


def test_10_bit_heic_is_scaled_and_truncated_heic_is_rejected(tmp_path):
    pixels, path = np.asarray(draw_scene(), np.uint16) * 257, tmp_path / "a.heif"
    pytest.importorskip("pillow_heif").from_bytes("RGB;16", SCENE_SIZE, pixels.tobytes()).save(path)
    assert compute_mean_difference(read_photo(path).image, draw_scene()) < 4
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(UnreadableMediaError, match=r"a\.heif"):
        read_photo(path)


def test_large_photo_is_downscaled_and_boxes_use_original_pixels(tmp_path):
    draw_scene().resize((3200, 1920), Image.Resampling.NEAREST).save(tmp_path / "a.jpg")
    picture = read_photo(tmp_path / "a.jpg", longest=400)
    assert (picture.size, picture.image.size) == ((3200, 1920), (400, 240))
    assert detect_rectangles(picture).box[0] == pytest.approx(np.multiply(PERSON_BOX, 20), abs=8)


@pytest.mark.parametrize(("mode", "name"), [("CMYK", "a.jpg"), ("L", "a.jpg"), ("P", "a.gif"), ("RGBA", "a.png")])
def test_color_modes_are_converted_to_rgb(tmp_path, mode, name):
    stored = draw_scene().quantize() if mode == "P" else draw_scene().convert(mode)
    stored.save(tmp_path / name)
    assert (
        compute_mean_difference(
            read_photo(tmp_path / name).image, stored.convert("RGB") if mode == "L" else draw_scene()
        )
        < 4
    )


@pytest.mark.parametrize(
    ("white", "dtype", "name"), [(65535, np.uint16, "a.png"), (4095, np.uint16, "a.tif"), (1, np.float32, "a.tif")]
)
def test_high_bit_depth_grayscale_is_scaled_without_clipping(tmp_path, white, dtype, name):
    ramp = np.tile(np.arange(256), (4, 1))
    Image.fromarray((ramp / 255 * white).astype(dtype)).save(tmp_path / name)
    assert compute_mean_difference(read_photo(tmp_path / name).image, ramp[..., None]) < 0.5


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_transparent_pixels_are_white(tmp_path, mode):
    Image.new(mode, (4, 4)).save(tmp_path / "a.png", **({"transparency": 0} if mode == "P" else {}))
    assert np.asarray(read_photo(tmp_path / "a.png").image).min() == 255


@pytest.mark.parametrize("byte_count", [0, 30, 900])
def test_truncated_photo_error_names_the_file(tmp_path, byte_count):
    draw_scene().save(path := tmp_path / "truncated.jpg")
    path.write_bytes(path.read_bytes()[:byte_count])
    with pytest.raises(UnreadableMediaError, match=r"truncated\.jpg"):
        read_photo(path)


def test_exif_value_that_pillow_cannot_write_is_ignored(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 8
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSAltitude] = 7.0
    # Changes the altitude from RATIONAL (type 5) to a negative SRATIONAL (type 10), as some cameras write it.
    data = exif.tobytes().replace(struct.pack(">HHI", 6, 5, 1), struct.pack(">HHI", 6, 10, 1))
    data = data.replace(struct.pack(">ii", 7, 1), struct.pack(">ii", -7, 1))
    draw_scene().transpose(STORED_TRANSPOSITIONS[8]).save(tmp_path / "a.jpg", exif=data)
    with Image.open(tmp_path / "a.jpg") as stored:
        assert stored.getexif().get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSAltitude] == -7
    assert compute_mean_difference(read_photo(tmp_path / "a.jpg").image, draw_scene()) < 4


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp", ".avif", ".gif"])
def test_photo_pixel_limit_overrides_pillow_limit(tmp_path, monkeypatch, suffix):
    draw_scene().save(path := tmp_path / f"a{suffix}")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    monkeypatch.setattr("hoi_jax.io.photos.MAX_PHOTO_PIXELS", 160 * 96)
    assert read_photo(path).size == SCENE_SIZE
    assert Image.MAX_IMAGE_PIXELS == 100
    monkeypatch.setattr("hoi_jax.io.photos.MAX_PHOTO_PIXELS", 160 * 96 - 1)
    with pytest.raises(UnreadableMediaError, match=r"a\.\w+: "):
        read_photo(path)


def test_200_megapixel_photo_is_read(tmp_path, monkeypatch):
    Image.new("L", (12500, 16000), 90).save(tmp_path / "a.jpg")
    picture = read_photo(tmp_path / "a.jpg")
    assert (picture.size, picture.image.size) == ((12500, 16000), (1250, 1600))
    monkeypatch.setattr("hoi_jax.io.photos.MAX_PHOTO_PIXELS", 1000)
    with pytest.raises(UnreadableMediaError, match="exceeds the limit of 1,000 pixels"):
        read_photo(tmp_path / "a.jpg")


@pytest.mark.parametrize("suffix", [".gif", ".png", ".tif", ".webp"])
def test_animation_is_rejected(tmp_path, suffix):
    draw_scene(60).save(path := tmp_path / f"a{suffix}", save_all=True, append_images=[draw_scene(90)])
    with pytest.raises(UnreadableMediaError, match="several frames or pages"):
        read_photo(path)


@pytest.mark.parametrize(("file_format", "preview_size"), [("MPO", SCENE_SIZE), ("TIFF", (16, 9))])
def test_embedded_preview_is_ignored(tmp_path, file_format, preview_size):
    draw_scene().save(tmp_path / "a", file_format, save_all=True, append_images=[Image.new("RGB", preview_size)])
    assert compute_mean_difference(read_photo(tmp_path / "a").image, draw_scene()) < 4


def create_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()


def test_names_are_relative_to_the_input_directory(tmp_path):
    create_files(tmp_path, "10.JPG", "2.png", "day/2.png", "day/clip.v1.MOV", "._2.png", "notes.txt")
    create_files(tmp_path, "out/extractor.json", "out/overlays/2.jpg")
    names = [file.name for file in find_media([tmp_path, tmp_path / "2.png"])]
    assert names == ["2.png", "10.JPG", "day/2.png", "day/clip.v1"]


def test_linked_directories_are_searched_without_following_cycles(tmp_path):
    create_files(tmp_path, "photos/a.jfif", "other/b.jpg")
    (tmp_path / "photos/linked").symlink_to(tmp_path / "other")
    (tmp_path / "other/back").symlink_to(tmp_path / "photos")
    (tmp_path / "photos/parent").symlink_to(tmp_path)
    assert [file.name for file in find_media([tmp_path / "photos"])] == ["a.jfif", "linked/b.jpg"]


def test_unlistable_directory_raises(tmp_path):
    with pytest.raises(InputError, match="absent: cannot list the directory"):
        list(walk_media(tmp_path / "absent"))


def test_name_collisions_are_resolved_by_directory_or_rejected(tmp_path):
    create_files(tmp_path, "train/1.jpg", "test/1.jpg", "both/a.jpg", "both/A.png")
    assert [file.name for file in find_media([tmp_path / "train", tmp_path / "test"])] == ["test/1.jpg", "train/1.jpg"]
    with pytest.raises(InputError, match="Rename one"):
        find_media([tmp_path / "both"])


def test_camera_url_is_redacted():
    assert redact_url("rtsp://me:p@ss@camera.example/live?token=1") == "rtsp://camera.example/live"


def test_missing_extra_is_reported_in_one_line(tmp_path, command, monkeypatch):
    monkeypatch.setattr("hoi_jax.vision.find_spec", lambda name: name == "torch")
    draw_scene().save(tmp_path / "a.jpg")
    (line,) = command("extract", tmp_path / "a.jpg", "--out", tmp_path / "out", status=2).err.splitlines()
    assert "transformers, av, trackers" in line and ".[vision]" in line
    assert not (tmp_path / "out").exists()
