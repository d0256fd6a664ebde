import gzip
import io
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from funcnet import FuncnetError
from funcnet.data import storage
from funcnet.data.images.sets import read_images, shifted_and_flipped
from funcnet.data.sources import as_files, in_memory
from funcnet.tasks.images.task import ImageData
from tests.support import remedies

PIXELS = np.random.default_rng(0).integers(256, size=(4, 6, 8, 3), dtype=np.uint8)
GREY = PIXELS[..., 0]


def read(source, size=None, channels=None, training=True, skip_broken=False, **keys):
    data = ImageData(size=size, channels=channels, broken="skip" if skip_broken else "error", **keys)
    images = read_images(as_files(source), data, data.form, labelled=True, training=training)
    return images.pixels, [images.targets.names[code] for code in images.targets.codes]


def save(path, image, **how):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path, **how)


def idx(array):
    return (
        struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.astype(np.uint8).tobytes()
    )


def test_a_folder_per_class_with_strays_and_a_broken_image(tmp_path, caplog):
    for pixels, name in zip(PIXELS, ["007/a.png", "007/more/b.PNG", "7/c.png", "7/d"], strict=True):
        save(tmp_path / name, pixels, format="PNG")
    (tmp_path / "7" / "Thumbs.db").write_bytes(b"x")
    (tmp_path / "notes.txt").write_text("x")
    (tmp_path / "007" / "a2.png").write_bytes((tmp_path / "7" / "d").read_bytes()[:90])
    with pytest.raises(FuncnetError, match=r"1 broken image.*a2.png.*data.broken=skip"):
        read(tmp_path)
    pixels, classes = read(tmp_path, skip_broken=True)
    np.testing.assert_array_equal(pixels, PIXELS)
    assert classes == ["007", "007", "7", "7"]
    assert "Skipped 2 file(s) that are not images" in caplog.text


def test_every_kind_of_picture_is_brought_to_one_form(tmp_path):
    upright = np.kron([[0, 250], [100, 180]], np.ones((12, 16))).astype(np.uint8)
    (exif := Image.Exif())[0x0112] = 6
    clear = np.stack([np.where(upright == 250, 9, upright), np.where(upright == 250, 0, 255)], -1).astype(
        np.uint8
    )
    save(tmp_path / "a/turned.jpg", np.rot90(upright), exif=exif, quality=100)
    save(tmp_path / "a/deep.png", upright.astype(np.uint16) * 257)
    save(tmp_path / "a/clear.png", clear)
    save(tmp_path / "a/palette.png", Image.fromarray(upright).convert("P"))
    save(tmp_path / "a/print.jpg", Image.fromarray(upright).convert("CMYK"), quality=100)
    save(tmp_path / "a/large.jpg", np.kron(upright, np.ones((9, 9), np.uint8)), quality=100)
    pixels, _ = read(tmp_path)
    assert pixels.shape == (6, 24, 32, 3)
    assert np.abs(pixels[:, 4::16, 4::24].astype(int) - upright[None, 4::16, 4::24, None]).max() <= 5


def test_split_folders_are_not_taken_for_classes(tmp_path):
    for name in ("training_set/cat/a.png", "test/cat/a.png"):
        save(tmp_path / name, GREY[0])
    with pytest.raises(FuncnetError, match="splits, not classes"):
        read(tmp_path)


def test_idx_as_mnist_ships_it(tmp_path):
    for part, rows in (("train", slice(3)), ("t10k", slice(3, 4))):
        (tmp_path / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(GREY[rows])))
        (tmp_path / f"{part}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(idx(np.arange(4)[rows])))
    for source in (tmp_path, tmp_path / "train-images-idx3-ubyte.gz", sorted(tmp_path.glob("train*"))):
        pixels, classes = read(source)
        np.testing.assert_array_equal(pixels[..., 0], GREY[:3])
        assert classes == ["0", "1", "2"]
    assert read(tmp_path, training=False)[1] == ["3"]
    (tmp_path / "t10k-images-idx3-ubyte.gz").write_bytes(idx(GREY[3:])[:-1])
    with pytest.raises(FuncnetError, match="cut short"):
        read(tmp_path, training=False)


@pytest.mark.parametrize(("labels", "listed"), [(b"", "batches.meta.txt"), (b"\x05", "fine_label_names.txt")])
def test_cifar_has_a_plane_for_each_colour(tmp_path, labels, listed):
    pixels = np.random.default_rng(0).integers(256, size=(2, 32, 32, 3), dtype=np.uint8)
    records = [labels + bytes([n]) + b"".join(pixels[n, ..., c].tobytes() for c in range(3)) for n in (0, 1)]
    for name, content in {
        "data_batch_1": records[0],
        "data_batch_2": records[1],
        "test_batch": records[0],
    }.items():
        (tmp_path / f"{name}.bin").write_bytes(content)
    (tmp_path / listed).write_text("plane\ncar\n\n")
    np.testing.assert_array_equal(read(tmp_path)[0], pixels)
    assert read(tmp_path)[1] == ["plane", "car"]
    (tmp_path / listed).write_text("plane\n")
    with pytest.raises(FuncnetError, match=r"data_batch_2.bin, record 1: there is no class 1"):
        read(tmp_path)


@pytest.mark.parametrize("x", [PIXELS, PIXELS / 254.99, PIXELS.astype(int), PIXELS.transpose(0, 3, 1, 2)])
def test_arrays_in_any_usual_range_and_order(tmp_path, x):
    np.savez_compressed(tmp_path / "set.npz", x=x, y=np.eye(2)[[0, 1, 1, 0]])
    pixels, classes = read(tmp_path / "set.npz")
    np.testing.assert_array_equal(pixels, PIXELS)
    assert classes == ["0", "1", "1", "0"]


def test_a_large_set_is_kept_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "MOST_IN_MEMORY", 100)
    np.savez_compressed(tmp_path / "set.npz", x=np.asfortranarray(PIXELS), y=np.arange(4))
    for index, pixels in enumerate(PIXELS):
        save(tmp_path / f"folder/a/{index}.png", pixels)
    for source in ("set.npz", "folder"):
        pixels, _ = read(tmp_path / source)
        assert isinstance(pixels, np.memmap)
        np.testing.assert_array_equal(pixels, PIXELS)


def test_augmentation_gives_every_shift_and_mirror_image_and_nothing_else():
    padded = np.pad(PIXELS[0], [(1, 1), (1, 1), (0, 0)], "edge")
    crops = [padded[top : top + 6, left : left + 8] for top in range(3) for left in range(3)]
    drawn = shifted_and_flipped(PIXELS[[0] * 300], 1, True, np.random.default_rng(0))
    assert {x.tobytes() for x in drawn} == {crop[:, ::way].tobytes() for crop in crops for way in (1, -1)}


def packed(kind):
    out = io.BytesIO()
    if kind == "png":
        Image.fromarray(PIXELS[0]).save(out, "PNG")
    elif kind == "idx":
        out.write(idx(GREY))
    elif kind == "npy":
        np.save(out, GREY)
    else:
        (np.savez if kind == "npz" else np.savez_compressed)(out, x=GREY)
    return out.getvalue()


@settings(max_examples=300)
@given(st.sampled_from(["png", "idx", "npy", "npz", "zip.npz"]), st.integers(0, 200), st.binary(max_size=2))
def test_a_damaged_file_gives_images_or_our_own_error(kind, at, noise):
    content = packed(kind)
    files = in_memory(f"set.{kind}", content[:at] + noise + content[at + 2 :])
    try:
        images = read_images(
            files, ImageData(), ImageData(size=(6, 8), channels=1).form, labelled=False, training=False
        )
    except FuncnetError as error:
        assert "set." in str(error)
    else:
        assert images.pixels.shape[1:] == (6, 8, 1)


@pytest.mark.parametrize(
    ("name", "dtype", "white"),
    [
        ("png", "u2", 4095),
        ("png", "u2", 1023),
        ("png", "u2", 65535),
        ("tif", "i4", 2**24 - 1),
        ("tif", "i4", 255),
        ("tif", "f4", 1),
    ],
)
def test_deep_images_are_scaled_alike_by_the_brightest(tmp_path, name, dtype, white):
    fractions = np.stack([GREY[0], GREY[1] // 20]) / 255
    for index, image in enumerate(fractions):
        save(tmp_path / f"a/{index}.{name}", (image * white).astype(dtype))
    np.testing.assert_allclose(read(tmp_path)[0][..., 0], fractions * 255, atol=1.01)


def test_a_later_image_is_scaled_as_the_training_ones_were(tmp_path):
    save(tmp_path / "a/dark.png", np.full((4, 4), 1024, "u2"))
    assert read(tmp_path, 4, 1, training=False, white=4095)[0].max() == 64
    for white in (255, None):
        with pytest.raises(FuncnetError, match=r"data.white"):
            read(tmp_path, 4, 1, training=False, white=white)


@pytest.mark.parametrize("name", ["tif", "png", "webp"])
def test_a_turned_image_has_its_upright_size(tmp_path, name):
    (exif := Image.Exif())[0x0112] = 6
    save(tmp_path / f"a/turned.{name}", np.rot90(PIXELS[0]), exif=exif, lossless=True)
    np.testing.assert_array_equal(read(tmp_path)[0], PIXELS[:1])


@pytest.mark.parametrize("spelt", ["{}.png", "{}", "train_images/{}.png", "train_images\\{}.png"])
def test_labels_come_from_a_table_of_file_names(tmp_path, spelt):
    for index, pixels in enumerate(PIXELS):
        save(tmp_path / f"train_images/{index}.png", pixels)
        save(tmp_path / f"test_images/{index}.png", 255 - pixels)
    with pytest.raises(FuncnetError, match="splits, not classes"):
        read(tmp_path)
    rows = "".join(f"{spelt.format(index)},{index % 2},{index // 2}\n" for index in range(4))
    (tmp_path / "train.csv").write_text(f"id,label,site\n{rows}")
    (tmp_path / "sample_submission.csv").write_text("id,label\n0.png,0\n1.png,0\n")
    for source in (tmp_path, tmp_path / "train.csv"):
        pixels, classes = read(source)
        np.testing.assert_array_equal(pixels, PIXELS)
        assert classes == ["0", "1", "0", "1"]
    assert read(tmp_path, target="site")[1] == ["0", "0", "1", "1"]
    (tmp_path / "train.csv").write_text(f"id,label,site\n{rows}gone.png,1,1\n")
    with pytest.raises(FuncnetError, match=r"line 6: the image 'gone.png' is not there"):
        read(tmp_path)


def test_a_table_of_something_else_leaves_the_folders_the_classes(tmp_path):
    for index, name in enumerate(["cat", "cat", "dog", "dog"]):
        save(tmp_path / f"{name}/{index}.png", PIXELS[index])
    (tmp_path / "splits.csv").write_text("file,split\n0.png,a\n1.png,b\n2.png,a\n3.png,b\n")
    assert read(tmp_path)[1] == ["cat", "cat", "dog", "dog"]
    (tmp_path / "train.csv").write_bytes(b"file,label\n0.png,\xe9\n")
    with pytest.raises(FuncnetError, match=r"data.encoding"):
        read(tmp_path)


def test_one_bright_pixel_does_not_blacken_the_rest(tmp_path):
    for index, image in enumerate(GREY / np.float32(255)):
        save(
            tmp_path / f"a/{index}.tif",
            np.where((image == image.max()) & (index == 0), 1.3, image).astype("f"),
        )
    [keys] = remedies(lambda: read(tmp_path), "all but black")
    assert read(tmp_path, **keys)[0].mean() == pytest.approx(GREY.mean(), 0.1)
