"""Made-up photographs whose class is their colour."""

import cv2
import numpy as np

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


def write_classes(folder, counts, seed=0):
    """A folder per colour. Other seeds give other photographs."""
    for colour, count in counts.items():
        for number in range(count):
            write(folder / colour / f"{number}.png", colour, [seed, number])
    return folder
