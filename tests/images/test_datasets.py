import shutil
import tracemalloc
from collections import Counter
from itertools import count

import numpy as np
import photographs
import pytest
from PIL import Image

from pareflow.errors import PareflowError
from pareflow.flow.digests import Digests
from pareflow.images import folders
from pareflow.images.classes import ClassIndex
from pareflow.images.crops import Crops
from pareflow.images.loading import photographs_among, photographs_in, read_photograph
from pareflow.images.preprocessing import Preprocessing
from pareflow.images.sample import sample_photographs
from pareflow.images.sets import Pool, draw_from_folder, write_sets
from pareflow.images.sources import cropped_again, find_source
from pareflow.images.transforms import preprocess, resize_and_crop

SMALL = Preprocessing(18, (16, 16))
NAMES = list(photographs.COLOURS)


@pytest.fixture
def draw(tmp_path):
    numbers = count()

    def sets(calibration, evaluation, limits=(1000, 1000), seed=0, preprocessing=SMALL):
        pools = [
            Pool(
                str(source),
                find_source(str(source), role, Digests(tmp_path / "memo")),
                limit,
            )
            for source, role, limit in zip(
                (calibration, evaluation), ("calibration", "evaluation"), limits, strict=True
            )
        ]
        folder = tmp_path / f"sets{next(numbers)}"
        write_sets(folder, *pools, preprocessing, ClassIndex(NAMES, len(NAMES)), seed)
        return Crops.load(folder / "calibration"), Crops.load(folder / "evaluation")

    return sets


def test_sample_has_96_distinct_crops_a_set_from_different_photographs(draw):
    sets = draw("sample", "sample")
    origins = [{name.rpartition("-")[0] for name in crops.names} for crops in sets]
    assert [len(np.unique(next(crops.batches(500)), axis=0)) for crops in sets] == [96, 96]
    assert not origins[0] & origins[1]
    assert sets[1].labels is None


def test_some_of_the_classes_keep_their_own_indices_and_pixels(draw, tmp_path):
    folder = photographs.write_classes(tmp_path / "some", {"white": 2, "green": 3})
    _, crops = draw("sample", folder)
    assert Counter(crops.labels) == {4: 2, 1: 3}
    inputs = np.concatenate(list(crops.batches(2)))
    for name, label, model_input in zip(crops.names, crops.labels, inputs, strict=True):
        assert name.startswith(NAMES[label])
        np.testing.assert_array_equal(
            model_input, preprocess(read_photograph(folder / name), SMALL)
        )


def test_a_capped_draw_is_seeded_and_spread_over_the_classes(draw, tmp_path):
    folder = photographs.write_classes(tmp_path / "skewed", {"red": 40, "green": 6, "blue": 2})
    first, again, other = (draw("sample", folder, (1, 12), seed)[1] for seed in (0, 0, 1))
    assert Counter(first.labels) == {0: 5, 1: 5, 2: 2}
    assert first.names == again.names
    assert set(first.names) != set(other.names)


def test_one_folder_for_both_sets_is_split_within_each_class(draw, tmp_path):
    folder = photographs.write_classes(tmp_path / "both", {"red": 6, "green": 4})
    calibration, evaluation = draw(folder, folder)
    assert not set(calibration.names) & set(evaluation.names)
    assert Counter(calibration.labels) == Counter(evaluation.labels) == {0: 3, 1: 2}
    assert len(draw(folder, folder, limits=(2, 1000))[1]) == 8


def test_a_copy_is_known_under_another_name_and_in_another_format(draw, tmp_path):
    evaluation = photographs.write_classes(tmp_path / "evaluation", {"red": 5})
    photographs.write(tmp_path / "flat/converted.bmp", "red", [0, 1])
    shutil.copy(evaluation / "red/3.png", tmp_path / "flat/renamed.png")
    first, second = (
        {x.tobytes() for x in next(s.batches(99))} for s in draw(tmp_path / "flat", evaluation)
    )
    assert not first & second
    assert len(first | second) == 5


def test_one_photograph_cannot_serve_both_sets(draw, tmp_path):
    folder = photographs.write(tmp_path / "one/a.png").parent
    with pytest.raises(PareflowError, match="never share a photograph"):
        draw(folder, folder)


def test_calibration_folders_need_not_be_classes_but_evaluation_folders_must(draw, tmp_path):
    photographs.write(tmp_path / "days/monday/a.png")
    assert draw(tmp_path / "days", "sample")[0].labels is None
    with pytest.raises(PareflowError, match="days: Class folder 'monday'"):
        draw("sample", tmp_path / "days")


def test_loose_photographs_beside_class_folders_are_refused(draw, tmp_path):
    folder = photographs.write_classes(tmp_path / "mixed", {"red": 1})
    photographs.write(folder / "loose.png")
    with pytest.raises(PareflowError, match=r"loose\.png"):
        draw("sample", folder)


def test_unreadable_files_are_named_and_stray_files_ignored(draw, tmp_path):
    folder = tmp_path / "real life"
    whole = photographs.write(folder / "фото 1.JPG").read_bytes()
    (folder / "cut.jpg").write_bytes(whole[: len(whole) * 3 // 4])
    for stray in ("empty.png", ".DS_Store", "._фото 1.JPG", "notes.txt"):
        (folder / stray).touch()
    (folder / "gone.jpg").symlink_to("nowhere")
    (folder / "loop").symlink_to(folder)
    _, crops = draw("sample", folder)
    assert crops.names == ["фото 1.JPG"]
    assert sorted(crops.unreadable) == ["cut.jpg", "empty.png", "gone.jpg"]


@pytest.mark.parametrize(
    ("mode", "suffix"), [("RGBA", "png"), ("L", "png"), ("CMYK", "jpg"), ("P", "png")]
)
def test_other_colour_modes_read_as_pillow_reads_them(tmp_path, mode, suffix):
    file = tmp_path / f"photograph.{suffix}"
    Image.new("RGB", (20, 10), (204, 102, 51)).convert(mode).save(file)
    expected = np.array(Image.open(file).convert("RGB"))[..., ::-1]
    np.testing.assert_allclose(read_photograph(file), expected, atol=2)


def test_a_rotated_photograph_is_read_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (20, 10)).save(tmp_path / "phone.jpg", exif=exif)
    assert read_photograph(tmp_path / "phone.jpg").shape == (20, 10, 3)


def test_empty_and_oversized_folders_are_refused(tmp_path, monkeypatch):
    with pytest.raises(PareflowError, match="holds no photographs"):
        folders.find_photographs(tmp_path)
    monkeypatch.setattr(folders, "MAX_PHOTOGRAPHS", 2)
    with pytest.raises(PareflowError, match="over 2 photographs"):
        folders.find_photographs(photographs.write_classes(tmp_path, {"red": 3}))


def test_only_a_batch_of_pixels_is_held_at_a_time(draw, tmp_path):
    calibration = photographs.write(tmp_path / "one/a.png", "blue").parent
    folder = photographs.write_classes(tmp_path / "many", {"red": 200})
    tracemalloc.start()
    _, crops = draw(calibration, folder, preprocessing=Preprocessing())
    seen = sum(map(len, crops.batches(2)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert seen == 200
    assert peak < 200 * 224 * 224 * 3 / 4


def scenes(role):
    """Six real photographs."""
    files = dict.fromkeys(photograph.file for photograph in sample_photographs(role))
    return [Image.open(file).convert("RGB") for file in files]


def test_copies_count_once(draw, tmp_path):
    (folder := tmp_path / "copies/red").mkdir(parents=True)
    for number, scene in enumerate(scenes("evaluation")[:3]):
        scene.save(folder / f"{number}.png")
        scene.save(folder / f"{number} recompressed.jpg", quality=40)
        scene.resize((224, 224)).save(folder / f"{number} resized.webp")
        for copy in range(20):
            shutil.copy(folder / f"{number}.png", folder / f"{number} ({copy}).png")
    _, crops = draw("sample", folder.parent)
    assert sorted(name[:5] for name in crops.names) == ["red/0", "red/1", "red/2"]
    assert (crops.copies, crops.available) == (66, 69)


@pytest.mark.parametrize("copy", ["blue/again.png", "blue/again.bmp"])
def test_one_photograph_under_two_classes_is_an_error(draw, tmp_path, copy):
    folder = photographs.write_classes(tmp_path / "twice", {"red": 2, "blue": 2})
    for colour in ("red", "blue"):
        (folder / colour / "empty.png").touch()
    assert len(draw("sample", folder)[1]) == 4
    photographs.write(folder / copy, "red", [0, 1])
    with pytest.raises(PareflowError, match="under two classes") as error:
        draw("sample", folder)
    assert copy in str(error.value)
    assert "red/1.png" in str(error.value)


def test_a_resized_or_recompressed_copy_is_never_in_both_sets(draw, tmp_path):
    for name in ("calibration", "evaluation"):
        (tmp_path / name).mkdir()
    changes = [(1, 30), (0.5, 75), (0.25, 90), (2, 60)]
    for number, scene in enumerate(scenes("calibration")):
        scene.save(tmp_path / f"evaluation/{number}.png")
        for scale, quality in changes[number : number + 1]:
            copy = scene.resize((round(scale * scene.width), round(scale * scene.height)))
            copy.save(tmp_path / f"calibration/copy {number}.jpg", quality=quality)
    first, second = draw(tmp_path / "calibration", tmp_path / "evaluation")
    assert (len(first), sorted(second.names), second.withheld) == (4, ["4.png", "5.png"], 4)


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_a_fixed_cameras_frames_are_not_copies(draw, tmp_path, suffix):
    scene, random = np.asarray(scenes("evaluation")[0].resize((400, 400))), np.random.default_rng(0)
    for number in range(12):
        frame = (scene + random.normal(0, 3, scene.shape)).clip(0, 255).astype(np.uint8)
        (folder := tmp_path / f"frames{number % 2}").mkdir(exist_ok=True)
        Image.fromarray(frame).save(folder / f"{number}.{suffix}", quality=90)
    sets = draw(tmp_path / "frames0", tmp_path / "frames1", preprocessing=Preprocessing())
    assert list(map(len, sets)) == [6, 6]


def test_several_threads_draw_the_exact_crops_in_order(draw, tmp_path, monkeypatch):
    monkeypatch.setattr("pareflow.images.cropping.allowed_threads", lambda: 3)
    calibration = photographs.write(tmp_path / "one/a.png", "blue").parent
    (folder := tmp_path / "large").mkdir()
    for number, scene in enumerate(scenes("evaluation") + scenes("calibration")):
        scene.resize((900 - 60 * number, 400)).save(folder / f"{number}.jpg")
    _, crops = draw(calibration, folder, limits=(1, 10))
    exact = [resize_and_crop(read_photograph(folder / name), SMALL) for name in crops.names]
    np.testing.assert_array_equal(list(map(crops.pixels, range(10))), exact)


@pytest.mark.parametrize(("copies", "left"), [("similar", 5), ("identical", 6)])
def test_a_file_saved_again_at_its_own_quality_is_a_copy_unless_asked(tmp_path, copies, left):
    for name in ("calibration", "evaluation"):
        (tmp_path / name).mkdir()
    for number, scene in enumerate(scenes("evaluation")):
        scene.save(tmp_path / f"evaluation/{number}.jpg")
    Image.open(tmp_path / "evaluation/1.jpg").save(tmp_path / "calibration/again.jpg")
    pools = [
        Pool(role, photographs_in(tmp_path / role, str), 99, copies)
        for role in ("calibration", "evaluation")
    ]
    assert len(write_sets(tmp_path / "sets", *pools, Preprocessing(), ClassIndex([], 2))[1]) == left


def test_numbered_folders_of_unknown_order_stop_evaluation_and_give_calibration_no_labels(tmp_path):
    for number in range(13):
        photographs.write(tmp_path / f"files/{number}/a.png", seed=number)
    unknown = ClassIndex([], 13)
    crops = draw_from_folder(tmp_path / "files", tmp_path / "crops", SMALL, 99, unknown)
    assert crops.labels is None
    assert "(0, 1, 10, 11, ...)" in crops.ambiguity
    pool = Pool("files", photographs_in(tmp_path / "files", str), 99)
    with pytest.raises(PareflowError, match=r"\(0, 1, 2, 3, ...\) or .* \(0, 1, 10, 11, ...\)"):
        write_sets(tmp_path / "sets", pool, pool, SMALL, unknown)


def test_an_index_of_version_1_opens(tmp_path):
    (tmp_path / "index.json").write_text(
        """{"format": "pareflow.crops", "version": 1, "source": "photos", "preprocessing":
        {"resize": 1, "crop": [1, 1], "interpolation": "bilinear", "channels": "rgb", "mean": [0.5],
        "std": [0.5], "channels_last": false}, "names": ["a/1.jpg", "b/1.jpg"], "labels": [0, 1],
        "available": 2, "unreadable": [], "withheld": 0, "class_names": []}"""
    )
    (tmp_path / "crops.bgr").write_bytes(bytes([0, 0, 255] * 2))
    crops = Crops.load(tmp_path)
    assert next(crops.batches(2)).reshape(2, 3).tolist() == [[1, -1, -1]] * 2
    assert sorted(crops.holdout.fit + crops.holdout.check) == [0, 1]


@pytest.mark.parametrize("size", [(32, 32), (24, 40), (47, 48)])
def test_a_smaller_input_is_scored_as_it_is_served_and_fitted_on_nearly_that(tmp_path, size):
    own = Preprocessing(56, (48, 48), "bicubic")
    crops, smaller = photographs.textures(tmp_path, 10, own), own.scaled_to(size)
    served = [preprocess(read_photograph(tmp_path / "files" / n), smaller) for n in crops.names]
    with cropped_again(crops, smaller, tmp_path) as scored:
        np.testing.assert_array_equal(list(scored), served)
    assert np.abs(np.subtract(list(crops.at(smaller)), served)).mean() < 0.1
    assert crops.at(smaller).holdout == crops.holdout


def test_only_files_of_one_size_are_read_to_find_the_copies(tmp_path, monkeypatch):
    for name, content in {
        "a/1.png": "x",
        "a/2.png": "xx",
        "b/3.png": "xx",
        "b/4.png": "yy",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
    read = []
    monkeypatch.setattr(
        "pareflow.images.loading.sha256_of", lambda f: read.append(f.name) or f.read_text()
    )
    a, b, again = photographs_among(tmp_path / "a", tmp_path / "b", tmp_path / "a")
    assert ([each.digest for each in a + b], again) == (["1", "xx", "xx", "yy"], a)
    assert read == ["2.png", "3.png", "4.png"]
