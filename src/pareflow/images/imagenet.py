"""ImageNet's class names."""

IMAGENET_CLASSES = 1000


def imagenet_names() -> tuple[str, ...]:
    from timm.data.imagenet_info import ImageNetInfo

    imagenet = ImageNetInfo()
    return tuple(
        f"{id_} {imagenet.label_name_to_description(id_)}" for id_ in imagenet.label_names()
    )
