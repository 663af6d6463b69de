import unicodedata

import pytest

from pareflow.errors import PareflowError
from pareflow.images.classes import ClassIndex, read_class_list
from pareflow.models.loading import load_model


@pytest.fixture(scope="module")
def imagenet():
    return ClassIndex(read_class_list("imagenet", 1000), 1000)


@pytest.mark.parametrize(
    ("folder", "index"),
    [
        ("n01440764", 0),
        ("n03888257", 701),
        ("n02085620-Chihuahua", 151),
        ("parachute", 701),
        ("English_Springer", 217),
        ("Tinca tinca", 0),
        ("polecat", 358),  # also a lesser name of the skunk
        ("217", 217),
        ("007", 7),
    ],
)
def test_imagenet_folders(imagenet, folder, index):
    assert imagenet.index(folder) == index


@pytest.mark.parametrize(
    ("folder", "message"),
    [
        ("parachutte", "Did you mean 'parachute'"),
        ("1000", "none of the model's 1000 classes"),
        ("n99999999", "none of the model's 1000 classes"),
        ("Cardigan", "could be 264 .* 474"),
    ],
)
def test_unknown_and_ambiguous_folders_are_refused(imagenet, folder, message):
    with pytest.raises(PareflowError, match=message):
        imagenet.index(folder)


def test_a_name_wins_over_an_index():
    assert ClassIndex(["1", "10", "2"], 3).index("2") == 2
    assert ClassIndex(["1", "10", "2"], 3).index("1") == 0
    with pytest.raises(PareflowError, match="none of the model's"):
        ClassIndex(["1", "2", "3"], 3).index("0")


def test_an_accent_matches_however_the_file_system_stores_it():
    assert ClassIndex(["thé", "café"], 2).index(unicodedata.normalize("NFD", "Café")) == 1


def test_without_names_the_alphabet_is_never_assumed():
    with pytest.raises(PareflowError, match=r"data\.classes"):
        ClassIndex([], 2).index("cat")


def test_a_class_list_saved_on_windows(tmp_path):
    file = tmp_path / "classes.txt"
    file.write_text("cat \ndog\n\n", encoding="utf-8-sig", newline="\r\n")
    assert read_class_list(file, 2) == ["cat", "dog"]
    with pytest.raises(PareflowError, match="lists 2 classes and the model has 3 outputs"):
        read_class_list(file, 3)


@pytest.mark.parametrize(
    ("names", "outputs", "folders", "expected"),
    [
        ([], 10, ["0", "2", "9"], [0, 2, 9]),
        ([], 13, ["0", "1"], [0, 1]),  # first in either order
        ([], 13, ["00", "02", "12"], [0, 2, 12]),
        (sorted(map(str, range(13))), 13, ["1", "10", "2"], [1, 2, 5]),
    ],
)
def test_numbered_folders_whose_order_is_certain(names, outputs, folders, expected):
    assert list(ClassIndex(names, outputs).labels(folders).values()) == expected


def test_a_few_of_many_numbered_folders_are_ambiguous_too():
    with pytest.raises(PareflowError, match="alphabetical order"):
        ClassIndex([], 13).labels(["0", "1", "2"])


def test_a_thousand_outputs_are_imagenets_only_if_the_folders_say_so():
    card = load_model("torchvision.models:squeezenet1_1").card
    unknown = ClassIndex(card.class_names, card.outputs)
    assert (card.outputs, card.class_names) == (1000, ())
    for folders in (["banana", "orange"], ["n01440764", "n99999999"], ["n01440764", "7"], []):
        assert not unknown.given_folders(folders).names
    assert unknown.given_folders(["n03888257"]).labels(["n03888257"]) == {"n03888257": 701}
