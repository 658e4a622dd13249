"""`data.encoder`: a frozen, pre-trained vision model that turns each image into features.

Only its JSON and safetensors files are fetched and read, so no code is loaded from it.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from dbnrun.arrays import Array
from dbnrun.data.dataset import Dataset, ReadOptions
from dbnrun.data.schema import Schema
from dbnrun.errors import DataError, require_extra
from dbnrun.io import files

_FILE_PATTERNS = ["*.json", "*.safetensors"]
_BATCH_SIZE = 8


class ImageEncoder:
    """The model `name`, from the Hugging Face Hub or a directory, at `revision` if one is given.

    A directory's revision is a hash of its files.
    """

    def __init__(self, name: str, revision: str) -> None:
        with require_extra("encoder"):
            import huggingface_hub

        self.name, self._directory = name, Path(name)
        if self._directory.is_dir():
            self.name, self.revision = str(self._directory.absolute()), _hash_directory(Path(name))
        else:
            try:
                path = huggingface_hub.snapshot_download(
                    name, revision=revision or None, allow_patterns=_FILE_PATTERNS
                )
            except (OSError, ValueError) as error:
                raise self._describe_failure(
                    "is no directory, and cannot be fetched", error
                ) from error
            self._directory, self.revision = Path(path), Path(path).name
        if revision and revision != self.revision:
            raise DataError(f"data.encoder: {name} has changed since the model was trained on it")
        self._cache = Path(huggingface_hub.constants.HF_HOME, "dbnrun", self.revision)
        self._cache.mkdir(parents=True, exist_ok=True)

    def _describe_failure(self, problem: str, error: Exception) -> DataError:
        cause = str(error).strip().partition("\n")[0][:200]
        return DataError(f"data.encoder: {self.name} {problem} ({cause})")

    @cached_property
    def _processor_and_model(self) -> tuple[Any, Any]:
        with require_extra("encoder"):
            import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        path, options = str(self._directory), {"trust_remote_code": False}
        try:
            processor = transformers.AutoImageProcessor.from_pretrained(path, **options)
            model = transformers.AutoModel.from_pretrained(path, use_safetensors=True, **options)
        except (OSError, ValueError) as error:
            raise self._describe_failure("is not a usable image model", error) from error
        return processor, getattr(model, "vision_model", model).float().requires_grad_(False).eval()

    def _run_model(self, images: list[Image.Image]) -> Array:
        """Return a transformer's class token, or a convolutional net's pooled features."""
        processor, model = self._processor_and_model
        outputs = model(pixel_values=processor(images, return_tensors="pt").pixel_values)
        states = outputs.last_hidden_state
        return np.asarray(states[:, 0] if states.ndim == 3 else states.mean((2, 3)))

    def encode(self, images: Iterable[Image.Image]) -> list[Array]:
        """Return the features of each of `images`. Each is computed once, and cached on disk."""
        features, images = list[Array](), iter(images)
        while batch := [image.convert("RGB") for image in islice(images, _BATCH_SIZE)]:
            paths = [self._cache / f"{_hash_image(image)}.npz" for image in batch]
            new = {path: x for path, x in zip(paths, batch, strict=True) if not path.exists()}
            for path, row in zip(new, self._run_model([*new.values()]) if new else (), strict=True):
                files.write_arrays(path, {"features": row})
            features += map(_load_features, paths)
        return features

    def create_schema(self, feature_count: int, reference: Schema | None) -> Schema:
        return reference or Schema(
            (feature_count,), encoder_name=self.name, encoder_revision=self.revision
        )


def _load_features(path: Path) -> Array:
    with np.load(path) as arrays:
        return np.asarray(arrays["features"])


def _hash_image(image: Image.Image) -> str:
    return hashlib.sha256(str(image.size).encode() + image.tobytes()).hexdigest()[:32]


def _hash_directory(directory: Path) -> str:
    hasher = hashlib.sha256()
    for path in sorted(path for pattern in _FILE_PATTERNS for path in directory.glob(pattern)):
        with path.open("rb") as file:
            hasher.update(hashlib.file_digest(file, "sha256").digest())
    return hasher.hexdigest()[:40]


_load_encoder = lru_cache(1)(ImageEncoder)


def get_encoder(options: ReadOptions) -> ImageEncoder | None:
    """Return the encoder of the training data or, for that data itself, the one in `options`."""
    reference = options.reference_schema
    name = reference.encoder_name if reference else options.encoder_name
    return _load_encoder(name, reference.encoder_revision if reference else "") if name else None


def encode_array(data: Dataset, encoder: ImageEncoder, reference: Schema | None) -> Dataset:
    """Return `data` with features in place of its images, which range up to 1 or to 255."""
    shape = data.schema.display_shape
    if not (shape and data.x.size and data.x.min() >= 0 and data.x.max() <= 255):
        raise DataError(
            f"{data.source}: data.encoder needs image files, or an array of grey or RGB images "
            "with values from 0 to 1 or to 255"
        )
    scale = 255 if data.x.max() <= 1 else 1
    pixels = ((scale * row.astype(float)).round().astype(np.uint8) for row in data.x)
    x = np.array(encoder.encode(Image.fromarray(row.reshape(shape)) for row in pixels))
    return replace(data, x=x, schema=encoder.create_schema(x.shape[1], reference))
