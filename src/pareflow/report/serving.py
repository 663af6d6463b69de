"""A model's folder for those who serve it: with a script, a test, and what each stage takes."""

from pathlib import Path

import cv2
import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from pareflow.images.preprocessing import as_pair
from pareflow.images.synthetic import made_up_picture
from pareflow.images.transforms import preprocess
from pareflow.models.files import names_code
from pareflow.models.recommended import Times, pack, packed_name
from pareflow.report.results import Results
from pareflow.report.rows import Row


def write_serving_folder(row: Row, results: Results, folder: Path) -> None:
    preprocessing, timing = results.preprocessing_of(row), row.timing
    classes = results.evaluation.class_names or list(map(str, range(results.card.outputs)))
    times = Times(
        *(timing.batch, timing.threads, round(timing.whole_median, 4), timing.stable),
        *results.input_times.get(preprocessing, ()),
    )
    pack(row.model, preprocessing, classes, folder, times)

    (folder / "test.png").write_bytes(
        cv2.imencode(".png", picture := made_up_picture())[1].tobytes()
    )
    np.save(folder / "test_input.npy", preprocess(picture, preprocessing)[np.newaxis])
    np.save(folder / "test_output.npy", np.array([row.model.test_output], np.float32))
    templates = Environment(
        loader=PackageLoader("pareflow.report", "."),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    script = templates.get_template("predict.py.jinja").render(
        **vars(preprocessing),  # numbers, and words of our own
        least_side=max(as_pair(preprocessing.resize)),
        file=packed_name(row.model),
        runtime=timing.runtime,
        precision=timing.precision,
        device=timing.device,
        needs_trust=names_code(results.card.source),
    )
    (folder / "predict.py").write_text(script, encoding="utf-8")
