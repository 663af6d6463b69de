"""Peak memory while loading photographs stays flat as their number grows tenfold."""

import argparse
import multiprocessing
import resource
import sys
import tempfile
from pathlib import Path

from pareflow.images.folders import find_photographs
from pareflow.images.preprocessing import Preprocessing
from pareflow.images.sets import draw_from_folder

TARGET = 1.1


def peak_memory(photographs: Path, count: int) -> int:
    """Decode, crop and store `count` photographs, then read them back as a model's inputs."""
    with tempfile.TemporaryDirectory() as scratch:
        crops = draw_from_folder(photographs, Path(scratch, "set"), Preprocessing(), count)
        assert sum(map(len, crops.batches(16))) == count
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photographs", type=Path, help="a folder of a thousand or more")
    folder = parser.parse_args().photographs
    few = len(find_photographs(folder)) // 10
    peaks = []
    for count in (few, 10 * few):
        with multiprocessing.get_context("spawn").Pool(1) as process:
            peaks.append(process.apply(peak_memory, (folder, count)))
        print(f"{count:6} photographs  {peaks[-1] / 1024:.0f} MiB")
    print(f"ratio {peaks[1] / peaks[0]:.2f} (target: at most {TARGET})")
    sys.exit(peaks[1] / peaks[0] > TARGET)


if __name__ == "__main__":
    main()
