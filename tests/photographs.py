"""Made-up photographs whose class is their colour."""

import cv2
import numpy as np

from pareflow.images.sets import draw_from_folder

COLOURS = {
    "red": (0, 0, 200),
    "green": (0, 200, 0),
    "blue": (200, 0, 0),
    "yellow": (0, 200, 200),
    "white": (200, 200, 200),
    "black": (0, 0, 0),
}


def pixels(colour, seed):
    noise = np.random.default_rng(seed).integers(0, 55, (24, 30, 3))
    return (noise + COLOURS[colour]).astype(np.uint8)


def write(file, colour="red", seed=0):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(cv2.imencode(file.suffix.lower(), pixels(colour, seed))[1].tobytes())
    return file


def textures(folder, count, preprocessing, seed=0):
    """A drawn set of blotches, varied enough to fit a layer to."""
    random = np.random.default_rng(seed)
    (folder / "files").mkdir(parents=True)
    for number in range(count):
        side = random.integers(2, 7)
        blotches = random.integers(0, 256, (side, side, 3), np.uint8)
        cv2.imwrite(folder / f"files/{number}.png", cv2.resize(blotches, (24, 24)))
    return draw_from_folder(folder / "files", folder / "crops", preprocessing, count)


def write_classes(folder, counts, seed=0):
    """A folder per colour. Other seeds give other photographs."""
    for colour, count in counts.items():
        for number in range(count):
            write(folder / colour / f"{number}.png", colour, [seed, number])
    return folder
