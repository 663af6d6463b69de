"""The order in which photographs are drawn, and who gets those that both sets hold."""

import hashlib
from collections.abc import Sequence

from pareflow.images.holdout import turns
from pareflow.images.loading import Photograph


def class_spread_order(photographs: Sequence[Photograph], seed: int) -> list[Photograph]:
    """Shuffle so that every prefix is as even over the class folders as they allow.

    Ordering by hash, not by a generator, means that one more photograph disturbs no other.
    """

    def lot(name: str | None) -> bytes:
        return hashlib.sha256(f"{seed}/{name!a}".encode()).digest()

    turn = turns(sorted(photographs, key=lambda p: lot(p.name)), lambda p: p.class_folder)
    return sorted(photographs, key=lambda p: (turn[p], lot(p.class_folder)))


def calibration_order(
    calibration: Sequence[Photograph], evaluation: Sequence[Photograph], seed: int
) -> list[Photograph]:
    """Calibration's own photographs, then shared ones, of which evaluation keeps every other."""
    by_class = sorted(class_spread_order(evaluation, seed), key=lambda p: p.class_folder or "")
    in_evaluation = list(dict.fromkeys(photograph.digest for photograph in by_class))
    kept, spare = set(in_evaluation[::2]), set(in_evaluation[1::2])
    own = [p for p in calibration if p.digest not in kept and p.digest not in spare]
    shared = [p for p in calibration if p.digest in spare]
    return class_spread_order(own, seed) + class_spread_order(shared, seed)
