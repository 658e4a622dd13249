"""A trained model: its encoder, its network, its task and its RBMs."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from dbnrun.arrays import Array, iter_chunks
from dbnrun.backend import get_backend, ops
from dbnrun.data.dataset import Dataset, ReadOptions
from dbnrun.data.preprocessing.decoding import decode_inputs, to_user_array
from dbnrun.data.preprocessing.encoder import Encoder
from dbnrun.data.readers.dispatch import is_data_frame, read_dataset, read_in_memory
from dbnrun.data.schema import FILE_STEM
from dbnrun.errors import ConfigError, DataError, RunError
from dbnrun.inference import active_learning, anomaly, imputation, sampling
from dbnrun.inference.couplings import compute_couplings
from dbnrun.models.dbn import DeepBeliefNet, get_invertible_rbms, propagate_down
from dbnrun.models.rbm import RBM
from dbnrun.nn.network import Network
from dbnrun.tasks import NetworkTask, Scores, SupervisedTask

Data = str | PathLike[str] | list[Any] | Dataset | ArrayLike
"""A path that dbnrun can read or a list of them, a data frame, or an array of raw examples."""

_CHECKED_NAMES, _MIN_READ_FRACTION = 100, 0.1
_logger = logging.getLogger("dbnrun")


@dataclass(frozen=True, repr=False)
class Model:
    """A fine-tuned network or, without a task, the layers of a pre-trained stack.

    `data` is any `Data`. With `dtype=np.float64`, a row's result does not depend on its batch.
    """

    encoder: Encoder
    network: Network
    task: NetworkTask | None = None
    rbms: Sequence[RBM] = ()  # as pre-training left them

    @classmethod
    def from_rbms(cls, encoder: Encoder, rbms: Sequence[RBM]) -> "Model":
        return cls(encoder, Network([rbm.build_layer() for rbm in rbms]), rbms=rbms)

    def __repr__(self) -> str:
        sizes = (
            self.network.layers[depth - 1].output_count for depth in self.network.hidden_depths
        )
        return (
            f"{type(self).__name__}(\n"
            f"  task: {f'{self.task.name}; {self.task.describe()}' if self.task else 'none'}\n"
            f"  input shape: {self.encoder.schema.shape}\n"
            f"  hidden units: {', '.join(map(str, sizes))}\n"
            f"  RBMs: {len(self.rbms)}\n)"
        )

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names, in the order of the columns of `predict_proba`."""
        return tuple(self.task.class_names) if self.task else ()

    @property
    def columns(self) -> list[str]:
        """The names of the features, in the order in which arrays hold them."""
        return list(
            map(self.encoder.schema.get_feature_name, range(self.encoder.schema.feature_count))
        )

    def predict(self, data: Data, dtype: DTypeLike = np.float32) -> Array:
        """Return the most probable label as text, or the predicted number, shape (n_samples,)."""
        chunks = self.astype(dtype).iter_predictions(self.read_data(data))
        return np.concatenate([next(iter(columns.values())) for columns in chunks])

    def predict_proba(self, data: Data, dtype: DTypeLike = np.float32) -> Array:
        """Return the class probabilities, shape (n_samples, n_classes)."""
        task, outputs = (
            self.require_supervised_task(),
            self.astype(dtype).iter_outputs(iter_chunks(self.read_data(data).x)),
        )
        return np.ascontiguousarray(np.concatenate(list(map(task.compute_probabilities, outputs))))

    def transform(
        self, data: Data, dtype: DTypeLike = np.float32, layer: int | None = None
    ) -> Array:
        """Return the activations of the hidden `layer`, from 1, shape (n_samples, n_units).

        The default is the top hidden layer, or an autoencoder's latent code.
        """
        return np.concatenate(
            list(self.astype(dtype).iter_features(iter_chunks(self.read_data(data).x), layer))
        )

    def evaluate(self, data: Data) -> Scores:
        """Return the scores of `metrics.json`, over the labelled examples of `data`."""
        task, data = self.require_supervised_task(), self.read_data(data, "test")
        if not len(indices := data.get_labelled_indices()):
            raise DataError(f"{data.source}: has no labels to score against")
        fonts, groups = (x if x is None else x[indices] for x in (data.fonts, data.groups))
        outputs = self.iter_outputs(
            iter_chunks(data.x if len(indices) == len(data) else data.x[indices])
        )
        return task.compute_scores(outputs, task.get_targets(data, indices), fonts, groups)

    def suggest(self, data: Data, count: int, seed: int = 0) -> Array:
        """Return the indices of the `count` examples to label next (active learning)."""
        return self.select_queries([self.read_data(data)], count, seed)

    def score(self, data: Data, dtype: DTypeLike = np.float32) -> Array:
        """Return the anomaly score of each example, shape (n_samples,). Higher is more unusual."""
        chunks = iter_chunks(self.read_data(data).x)
        return np.concatenate(
            list(get_backend().map_chunks(self.astype(dtype).compute_anomaly_scores, chunks))
        )

    def impute(self, data: Data, seed: int = 0) -> Any:
        """Return a copy of a frame or array with missing values imputed, or a file's features."""
        imputed = self.impute_dataset(dataset := self.read_data(data), seed)
        if isinstance(data, str | PathLike | Dataset):
            return to_user_array(self.encoder, imputed)
        from dbnrun.data.writers.frames import fill_frame  # PyArrow is slow to import

        return fill_frame(
            data if is_data_frame(data) else np.asarray(data), self.encoder, dataset, imputed
        )

    def reconstruct(self, data: Data) -> Array:
        """Return each example's reconstruction from the top hidden layer, in the data's units."""
        chunks = map(self.reconstruct_rows, iter_chunks(self.read_data(data).x))
        return to_user_array(self.encoder, np.concatenate(list(chunks)))

    def sample(
        self,
        count: int | None = None,
        label: object = None,
        seed: int = 0,
        steps: int = 1000,
        temperatures: int | None = None,
        given: Data | None = None,
    ) -> Array:
        """Return `count` new examples in the data's units, of the class `label` if there is one.

        Each costs `steps` Gibbs steps. `temperatures` selects parallel tempering. With `given`,
        each of its rows is repeated `count` times, with its missing cells drawn. The default
        `count` is 100, or 1 with `given`.
        """
        count = (100 if given is None else 1) if count is None else count
        options = sampling.SamplingOptions(count, steps, temperatures, seed)
        chunks = self.iter_samples(options, label, None if given is None else self.read_data(given))
        return to_user_array(self.encoder, np.concatenate(list(chunks)))

    def couplings(self) -> Array:
        """Return the effective coupling of each pair of `columns`, shape (n_columns, n_columns)."""
        return compute_couplings(self.encoder, self.require_rbms()[0])

    # The methods below are internal. Their `raw` rows are as a `Dataset` holds them.

    def read_data(self, data: Data, subset: str | None = None) -> Dataset:
        """Read `data` with the training schema, and log the reader's notes."""
        if isinstance(data, Dataset):
            return data
        options = ReadOptions(self.encoder.schema)
        if isinstance(data, str | PathLike):
            dataset = read_dataset(Path(data), options, subset)
        elif isinstance(data, list) and data and all(map(_is_path, data)):
            dataset = read_dataset(list(map(Path, data)), options, subset)
        else:
            dataset = read_in_memory("the data", data, options)
        for note in [
            *dataset.notes,
            *self.encoder.collect_input_warnings(dataset.source, dataset.x),
        ]:
            _logger.warning(note)
        return dataset

    def count_features(self, layer: int | None = None) -> int:
        """Return the number of columns that `transform` returns for `layer`."""
        return self.network.layers[self._get_depth(layer) - 1].output_count

    def iter_outputs(self, raw_chunks: Iterable[Array]) -> Iterator[Array]:
        return self._map_inputs(type(self.network).compute_outputs, raw_chunks)

    def iter_predictions(self, data: Dataset, top_k: int = 1) -> Iterator[dict[str, Array]]:
        """Yield the columns that `predict` prints, a chunk of rows at a time."""
        task, outputs = self.require_supervised_task(), self.iter_outputs(iter_chunks(data.x))
        if top_k == 1:
            return map(task.format_predictions, outputs)
        return (task.format_top_predictions(chunk, top_k) for chunk in outputs)

    def iter_features(
        self, raw_chunks: Iterable[Array], layer: int | None = None
    ) -> Iterator[Array]:
        depth = self._get_depth(layer)
        return self._map_inputs(partial(Network.compute_features, depth=depth), raw_chunks)

    def _get_depth(self, layer: int | None) -> int:
        depths = self.network.hidden_depths
        if layer is not None and not 1 <= layer <= len(depths):
            raise RunError(f"there is no layer {layer}; this model has {len(depths)}")
        return depths[(layer or 0) - 1]

    def select_queries(self, datasets: Sequence[Dataset], count: int, seed: int) -> Array:
        def iter_confidences(raw_chunks: Iterable[Array]) -> Iterator[Array]:
            task = self.require_supervised_task()
            return map(task.compute_confidences, self.iter_outputs(raw_chunks))

        datasets = [self._drop_false_labels(data) for data in datasets]
        has_classes = self.task and (self.classes or self.task.has_frames)
        class_count = self.task.output_count if self.task and has_classes else 0
        return active_learning.select_queries(
            datasets, count, seed, self.iter_features, iter_confidences, class_count
        )

    def _drop_false_labels(self, data: Dataset) -> Dataset:
        """Any file name could be a transcription. Names count if the model reads some that way."""
        is_text = self.task.has_frames if self.task else data.schema.label_pattern == FILE_STEM
        if not (is_text and data.files and not data.image_directories and data.labels is not None):
            return data
        indices = data.get_labelled_indices()
        indices = indices[:: 1 + len(indices) // _CHECKED_NAMES]
        if self.task and len(indices):
            outputs = np.concatenate(list(self.iter_outputs(iter_chunks(data.x[indices]))))
            predictions = self.require_supervised_task().format_predictions(outputs)["label"]
            if (predictions == data.labels[indices]).mean() >= _MIN_READ_FRACTION:
                return data
        return replace(data, labels=None)

    def compute_anomaly_scores(self, raw: Array) -> Array:
        return anomaly.compute_anomaly_scores(self.encoder, self.require_rbms()[0], raw)

    def impute_dataset(self, data: Dataset, seed: int) -> Array:
        if self.encoder.schema.is_image or self.encoder.schema.encoder_name:
            raise DataError(f"{data.source}: contains images, and only tables can be imputed")
        return imputation.impute_rows(self.encoder, self.require_rbms()[0], data.x, seed)

    def reconstruct_rows(self, raw: Array) -> Array:
        self.require_raw_inputs("reconstruct")
        h = imputation.encode_with_mean_field(self.encoder, self.require_rbms()[0], raw)
        for rbm in get_invertible_rbms(self.rbms):
            h = rbm.compute_hidden_mean(h)
        return self.decode_features(h)

    def decode_features(self, h: Array) -> Array:
        """Return raw rows from the hidden states `h` of the top invertible RBM."""
        return decode_inputs(
            self.encoder, propagate_down(get_invertible_rbms(self.require_rbms()), h)
        )

    def iter_samples(
        self, options: sampling.SamplingOptions, label: object = None, given: Dataset | None = None
    ) -> Iterator[Array]:
        self.require_raw_inputs("sample")
        if given is not None:
            if label is not None or options.temperature_count:
                raise ConfigError("given: cannot be combined with label or temperatures")
            rbm = self.require_rbms()[0]
            return sampling.iter_conditional_samples(self.encoder, rbm, given.x, options)
        stack = self.network.stack if isinstance(self.network, DeepBeliefNet) else None
        if label is None:
            stack = stack or get_invertible_rbms(self.require_rbms())
            return sampling.iter_samples(self.encoder, stack, options)
        if not stack:
            raise RunError("only a run with task=generate can sample examples of one label")
        task = self.require_supervised_task()
        if (target := task.encode_labels(np.array([str(label)]))[0]) < 0:
            raise DataError(f"'{label}' is not one of the model's {task.describe()}")
        return sampling.iter_samples(
            self.encoder, stack, options, np.arange(task.output_count) == target
        )

    def require_supervised_task(self) -> SupervisedTask:
        if not self.task:
            raise RunError(
                "this run has only been pre-trained; run `dbnrun finetune` first, or use `score`"
            )
        if not self.task.supervised:
            raise RunError("an autoencoder predicts no labels; use transform, reconstruct or score")
        return self.task.supervised

    def require_raw_inputs(self, command: str) -> None:
        if name := self.encoder.schema.encoder_name:
            raise RunError(
                f"{command} cannot work through data.encoder: this model knows only the features "
                f"of {name}, and not the images"
            )

    def require_rbms(self) -> Sequence[RBM]:
        if not self.rbms:
            raise RunError(
                "this needs a run directory with pre-trained RBMs, and the model has none"
            )
        return self.rbms

    def astype(self, dtype: DTypeLike) -> "Model":
        """Return a copy with its parameters cast to `dtype`."""
        cast = partial(np.asarray, dtype=dtype)
        return replace(
            self,
            network=self.network.map_arrays(cast),
            rbms=[rbm.map_arrays(cast) for rbm in self.rbms],
        )

    def _map_inputs(
        self, function: Callable[[Network, Array], Array], raw_chunks: Iterable[Array]
    ) -> Iterator[Array]:
        backend, first = get_backend(), self.network.layers[0]
        network = self.network.map_arrays(backend.to_device)

        def apply_to_chunk(raw: Array) -> Array:
            with backend.optimize_for_chunk(len(raw), first.multiply_add_count):
                return ops.to_numpy(function(network, self.encoder.transform_on_device(raw)))

        return backend.map_chunks(apply_to_chunk, raw_chunks)


def _is_path(item: object) -> bool:
    """A list of strings could also be one row of a table."""
    return isinstance(item, PathLike) or (isinstance(item, str) and os.path.exists(item))
