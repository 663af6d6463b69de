"""The class names that a model with 1,000 outputs is taken to have."""


def imagenet_names(outputs: int) -> tuple[str, ...]:
    if outputs != 1000:
        return ()
    from timm.data.imagenet_info import ImageNetInfo

    imagenet = ImageNetInfo()
    return tuple(
        f"{id_} {imagenet.label_name_to_description(id_)}" for id_ in imagenet.label_names()
    )
