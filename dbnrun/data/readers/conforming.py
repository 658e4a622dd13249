"""The validation and conversion that follow every reader."""

from dataclasses import replace

from dbnrun.data import pixels
from dbnrun.data.dataset import Dataset, ReadOptions, check_values
from dbnrun.data.readers import image_encoder
from dbnrun.errors import DataError

_WHITE_LEVELS = (1, 16, 255, 65535)  # the common maxima of pixel values


def conform_dataset(data: Dataset, options: ReadOptions) -> Dataset:
    """Check the values and, for training data, complete the schema that other data must match."""
    reference, shape = options.reference_schema, data.schema.shape
    if encoder := image_encoder.get_encoder(options):
        return data if data.files else image_encoder.encode_array(data, encoder, reference)
    needs_grey = reference.shape == shape[:2] if reference else options.grey
    if needs_grey and data.schema.display_shape and len(shape) == 3:
        data = replace(data, x=pixels.to_grey(data.x), schema=replace(data.schema, shape=shape[:2]))
    if options.image_shape and not (reference or data.files):
        data = _reshape_to_images(data, options.image_shape)
    check_values(data, reference)
    if reference or not data.schema.is_image:
        return data
    schema = data.schema
    if not data.files:
        maximum = data.x.max()
        white = (
            next((level for level in _WHITE_LEVELS if maximum <= level), 0)
            if data.x.min() >= 0
            else 0
        )
        schema = replace(schema, white_level=white)
    schema = replace(schema, background=pixels.find_background(data.x, schema))
    return replace(data, schema=schema)


def _reshape_to_images(data: Dataset, shape: tuple[int, int]) -> Dataset:
    channels = data.schema.feature_count / (shape[0] * shape[1])
    if channels not in (1, 3) or data.schema.kinds:
        raise DataError(
            f"{data.source}: cannot reshape {data.schema.feature_count} features to "
            f"data.image_shape={list(shape)} ({shape[0] * shape[1]} pixels per channel)"
        )
    return replace(data, schema=replace(data.schema, shape=shape if channels == 1 else (*shape, 3)))
