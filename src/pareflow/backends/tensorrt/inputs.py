"""An engine's inputs, from the ONNX file: their shapes, and made-up values to check it on."""

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import NDArray
from onnx import GraphProto, ValueInfoProto, helper

from pareflow.backends.tensorrt.signature import Input, Profile, Signature, profiles_for
from pareflow.errors import PareflowError, did_you_mean
from pareflow.graph.nodes import dimensions_of, true_inputs
from pareflow.images.preprocessing import Preprocessing
from pareflow.images.synthetic import made_up
from pareflow.quantize.histogram import Range

DEFAULT_BATCH_SIZES = (1, 8)


def signature_of(
    graph: GraphProto, batch_sizes: Sequence[int] | None, shapes: Mapping[str, Sequence[int]]
) -> Signature:
    """`shapes` settles the sizes that the model leaves open, other than the batch size."""
    declared = {value.name: value for value in true_inputs(graph)}
    for name in shapes.keys() - declared:
        raise PareflowError(f"The model has no input '{name}'.{did_you_mean(name, declared)}")
    own = {name: _sizes(value) for name, value in declared.items()}
    batched = [name for name, sizes in own.items() if sizes[:1] == [None]]
    if batched:
        profiles = profiles_for(batch_sizes or DEFAULT_BATCH_SIZES)
    else:
        leading = {sizes[0] if sizes else None for sizes in own.values()}
        fixed = leading.pop() if len(leading) == 1 else None
        if batch_sizes and set(batch_sizes) != {fixed or 1}:
            raise PareflowError(
                f"The model's batch size is fixed at {fixed or 1}. Ask for no other, or export it "
                "with a free one."
            )
        batched, profiles = list(own) if fixed else [], [Profile(fixed or 1, fixed or 1)]
    inputs = [
        Input(
            name,
            helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type).name,
            _settled(name, own[name], shapes.get(name), profiles[0].high),
            name in batched,
        )
        for name, value in declared.items()
    ]
    dynamic = [name for name, sizes in own.items() if None in sizes]
    return Signature(inputs, [output.name for output in graph.output], profiles, dynamic)


def made_up_inputs(
    signature: Signature,
    batch: int,
    preprocessing: Preprocessing | None,
    ranges: Mapping[str, Range],
    seed: int = 0,
) -> list[NDArray[Any]]:
    """Within the range of real ones, as far as a card or a calibration cache tells it."""
    return [
        made_up(
            each.shape_at(batch),
            each.dtype,
            seed=seed,
            batched=each.batched,
            preprocessing=preprocessing,
            span=ranges.get(each.name, (-2, 2)),
        )
        for each in signature.inputs
    ]


def _sizes(value: ValueInfoProto) -> list[int | None]:
    if not value.type.tensor_type.HasField("shape"):
        raise PareflowError(f"TensorRT needs input '{value.name}' to be a tensor of known rank.")
    return dimensions_of(value)


def _settled(
    name: str, own: list[int | None], given: Sequence[int] | None, batch: int
) -> list[int]:
    shown = [size or "free" for size in own]
    if given is None and None in own[1:]:
        raise PareflowError(
            f"Input '{name}' has the shape {shown}, and an engine varies only in its batch size. "
            f"Give the others, such as --shape {name}=1x3x224x224."
        )
    sizes: Any = own if given is None else given
    if len(sizes) != len(own) or any(a not in (None, b) for a, b in zip(own, sizes, strict=True)):
        raise PareflowError(f"Input '{name}' has the shape {shown}, not {list(sizes)}.")
    return [own[0] or batch, *sizes[1:]] if own else []
