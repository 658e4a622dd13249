"""scikit-learn estimators over dbnrun's own training code. They write no files."""

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    RegressorMixin,
    TransformerMixin,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from dbnrun.arrays import Array, iter_chunks
from dbnrun.backend import create_backend, use_backend
from dbnrun.config.loading import load_config
from dbnrun.data.dataset import Dataset, KeyColumns, ReadOptions, RowLocations
from dbnrun.data.preprocessing.decoding import to_user_array
from dbnrun.data.readers.array_files import convert_labels
from dbnrun.data.readers.dispatch import is_data_frame, read_in_memory
from dbnrun.data.sample_weights import apply_sample_weights
from dbnrun.errors import ConfigError, DataError
from dbnrun.experiment.data_loading import split_for_task
from dbnrun.experiment.experiment import build_experiment
from dbnrun.experiment.pipeline import StageRunner, run_pipeline
from dbnrun.experiment.resolve import get_explicit, resolve_read_options, uses_labels
from dbnrun.experiment.results import diagnose_failed_fit, score_splits
from dbnrun.inference.model import Model
from dbnrun.io.text import format_list, normalize_text
from dbnrun.runs.manifest import FORMAT_VERSION
from dbnrun.runs.serialization import deserialize_model, serialize_model, validate_and_migrate
from dbnrun.tasks import TASKS, Classification, Regression
from dbnrun.tasks.base import SupervisedTask


class _Estimator(BaseEstimator):  # type: ignore[misc]
    model_: Model

    def __init__(
        self,
        layers: Sequence[int | Mapping[str, Any]] | None = None,
        *,
        config: str = "default",
        overrides: Mapping[str, Any] | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.layers = layers
        self.config = config
        self.overrides = overrides
        self.random_state = random_state

    def _fit_model(
        self,
        X: Any,
        labels: Array | None = None,
        sample_weight: ArrayLike | None = None,
        unlabelled: Any = None,
        task: type[SupervisedTask] | None = None,
        groups: ArrayLike | None = None,
        **settings: Any,
    ) -> Model:
        state = self.random_state
        seed = state if isinstance(state, Integral) else check_random_state(state).randint(2**31)
        layers = {} if self.layers is None else {"layers": self.layers}
        if not isinstance(self.overrides or {}, Mapping):
            raise ConfigError("overrides: must be a mapping, such as {'finetune.dropout': 0.5}")
        overrides = {
            "seed": seed,
            **(self.overrides or {}),
            **layers,
            "pretrained": None,
            **settings,
        }
        config = load_config(self.config, overrides)
        finetunes = True
        if task and not issubclass(TASKS.get(config.task, object), task):
            config = config.model_copy(update={"task": task.name})
        if labels is not None and not config.finetune:
            raise ConfigError("finetune: is null in this config, so it learns no labels")
        if labels is None and uses_labels(config):
            config = config.model_copy(update={"finetune": None})
            finetunes = bool(config.pretrain and config.pretrain.equilibrium is True)
        options = resolve_read_options(config, None, needs_labels=False)
        if groups is not None:
            options = replace(
                options,
                key_columns=KeyColumns(False, False, get_explicit(config.data.split_column)),
            )
        train = read_in_memory("X", self._validate_input(X, True), options, labels)
        for message in train.warnings:
            warnings.warn(f"X: {message}", stacklevel=3)
        if groups is not None:
            if np.shape(groups) != (len(train),):
                raise DataError(f"groups: has shape {np.shape(groups)}; expected ({len(train)},)")
            group_indices = np.unique(np.asarray(groups).astype(str), return_inverse=True)[1]
            train = replace(train, groups=group_indices.astype(float))
        train = apply_sample_weights(train, sample_weight)
        if unlabelled is not None:
            unlabelled = read_in_memory(
                "unlabelled", self._validate_input(unlabelled), ReadOptions(train.schema)
            )
        splits = split_for_task(config, train, unlabelled=unlabelled)
        experiment = build_experiment(config, splits, finetunes)
        if not experiment.task and not experiment.config.rbm_count:
            raise ConfigError("pretrain: is null in this config, so there is nothing to fit")
        with use_backend(create_backend(config.backend, config.device, config.precision)):
            result = run_pipeline(experiment, StageRunner(config.seed))
            metrics = score_splits(experiment, result) if result.model else None
        if metrics and (warning := diagnose_failed_fit(experiment, metrics)):
            warnings.warn(warning, ConvergenceWarning, stacklevel=3)
        return result.model or Model.from_rbms(experiment.encoder, result.rbms)

    def _validate_input(self, X: Any, reset: bool = False) -> Any:
        """Frames keep their columns' types and names, by which they are matched later."""
        if is_data_frame(X):
            return validate_data(self, X, skip_check_array=True) if reset else X
        rows = np.asarray(X) if isinstance(X, list) else X
        kind = getattr(getattr(rows, "dtype", None), "kind", "")
        has_text = kind == "U" or (kind == "O" and any(isinstance(v, str) for v in rows.flat))
        dtype = object if has_text else "numeric"
        return validate_data(self, X, reset=reset, dtype=dtype, ensure_all_finite="allow-nan")

    def _read_input(self, X: Any) -> Dataset:
        check_is_fitted(self)
        return self.model_.read_data(self._validate_input(X))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """The model is pickled in the format of `model.npz`, which later versions read."""
        state = dict(super().__getstate__())
        if "model_" in state:
            arrays = {"format_version": FORMAT_VERSION, **serialize_model(self.model_)}
            state["model_"] = {name: np.asarray(value) for name, value in arrays.items()}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "model_" in state:
            state["model_"] = deserialize_model(validate_and_migrate("the pickle", state["model_"]))
        super().__setstate__(state)


class DBNClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """Pre-trains a stack of RBMs and fine-tunes it, as `dbnrun run` does.

    Parameters
    ----------
    layers : as the setting `layers`, such as `[{"conv": 32}, 256]`, or None for the config's.
    config : a bundled config's name, or a YAML path. The data that it names is not used.
    overrides : settings by dotted key, such as `{"finetune.dropout": 0.5}`.
    random_state : the seed.
    class_weight : "balanced", a weight for any class, or None.
    unlabelled_marker : the value of y that marks an unlabelled row, or None. "auto" takes −1 for
        it beside classes such as 0, 1 and 2, and for a class beside 1 alone.
    """

    def __init__(
        self,
        layers: Sequence[int | Mapping[str, Any]] | None = None,
        *,
        config: str = "default",
        overrides: Mapping[str, Any] | None = None,
        random_state: int | np.random.RandomState | None = 0,
        class_weight: Mapping[Any, float] | str | None = None,
        unlabelled_marker: object = "auto",
    ) -> None:
        super().__init__(layers, config=config, overrides=overrides, random_state=random_state)
        self.class_weight = class_weight
        self.unlabelled_marker = unlabelled_marker

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        unlabelled: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Train on X and y, which may be one-hot.

        `unlabelled` holds more rows without labels. Rows that share a value of `groups` stay on
        one side of the validation split.
        """
        y = self._validate_labels(y)
        is_labelled = np.asarray(y != self._find_unlabelled_marker(y))
        check_classification_targets(
            y[is_labelled].tolist() if y.dtype == object else y[is_labelled]
        )
        classes, indices = np.unique(y[is_labelled], return_inverse=True)
        names = np.array([str(name) for name in classes.tolist()])
        labels = np.full(len(y), "", names.dtype)
        labels[is_labelled] = names[indices]
        settings: dict[str, Any] = {"data.exact_labels": True}
        if isinstance(class_weight := self.class_weight, Mapping):
            settings["finetune.class_weights"] = {
                str(name): float(w) for name, w in class_weight.items()
            }
        elif class_weight:
            settings["finetune.class_weights"] = class_weight
        self.model_ = self._fit_model(
            X, labels, sample_weight, unlabelled, Classification, groups, **settings
        )
        outputs = Classification(self.model_.classes).encode_labels(
            np.array([normalize_text(name) for name in names])
        )
        self.classes_, self._outputs = classes[outputs >= 0], outputs[outputs >= 0]
        return self

    def _validate_labels(self, y: ArrayLike) -> Array:
        """One-hot rows become the numbers of their columns."""
        flags = None if y is None else np.asarray(y)
        if flags is not None and flags.ndim == 2 and flags.shape[1] > 1:
            texts = convert_labels(flags, RowLocations([("y", len(flags))]))
            if (texts == "").any():
                raise DataError("y: a one-hot row has no 1; pass such rows as unlabelled=")
            return texts.astype(int)
        return np.asarray(validate_data(self, y=y))

    def _find_unlabelled_marker(self, y: Array) -> object:
        if self.unlabelled_marker != "auto":
            return self.unlabelled_marker
        counts = Counter(y.tolist())
        marker_count = counts.pop(-1, 0)
        if (
            not marker_count
            or len(counts) < 2
            or any(isinstance(v, Real) and v < 0 for v in counts)
        ):
            return None
        are_numbers = all(isinstance(value, Real) for value in counts)
        could_be_class = len(counts) == 2 or (
            0 not in counts and marker_count <= max(counts.values())
        )
        if are_numbers and could_be_class:
            raise DataError(
                f"y: contains -1 in addition to {format_list(map(str, sorted(counts)))}, so -1 "
                "may be a class or mark unlabelled rows; set unlabelled_marker to -1 or None"
            )
        return -1

    def predict_proba(self, X: ArrayLike) -> Array:
        data = self._read_input(X)
        return self.model_.predict_proba(data, np.float64)[:, self._outputs]

    def predict(self, X: ArrayLike) -> Array:
        data = self._read_input(X)
        predictions = [
            z[:, self._outputs].argmax(axis=1)
            for z in self.model_.iter_outputs(iter_chunks(data.x))
        ]
        return np.asarray(self.classes_[np.concatenate(predictions)])

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy. y may be one-hot."""
        y = np.asarray(y)
        y = y.argmax(axis=1) if y.ndim == 2 and y.shape[1] > 1 else y
        return float(super().score(X, y, sample_weight))


class DBNRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """Pre-trains a stack of RBMs and fine-tunes it to predict a number.

    It takes `layers`, `config`, `overrides` and `random_state`, as `DBNClassifier` does.
    """

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        unlabelled: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Train as `DBNClassifier.fit` does. Rows in `unlabelled` join pre-training only."""
        values = np.asarray(validate_data(self, y=y, y_numeric=True), float)
        self.model_ = self._fit_model(X, values, sample_weight, unlabelled, Regression, groups)
        return self

    def predict(self, X: ArrayLike) -> Array:
        data = self._read_input(X)
        return self.model_.predict(data, np.float64)


class RBMTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Estimator):  # type: ignore[misc]
    """Pre-trains a stack of RBMs, as `dbnrun pretrain` does, and gives the top layer's means.

    With `config="autoencoder"` it fine-tunes them too, and gives the codes.

    It takes `layers`, `config`, `overrides` and `random_state`, as `DBNClassifier` does.
    """

    def fit(self, X: ArrayLike, y: object = None, groups: ArrayLike | None = None) -> Self:
        self.model_ = self._fit_model(X, groups=groups)
        self._n_features_out = self.model_.count_features()
        return self

    def transform(self, X: ArrayLike) -> Array:
        data = self._read_input(X)
        return self.model_.transform(data, np.float32 if data.x.dtype == np.float32 else np.float64)

    def inverse_transform(self, X: ArrayLike) -> Array:
        """Return examples in the data's units, from the output of `transform`."""
        check_is_fitted(self)
        if any(rbm.has_pooling for rbm in self.model_.rbms):
            raise ConfigError(
                "layers: pooling discards positions, so there is no inverse_transform"
            )
        h = check_array(X)
        if h.shape[1] != self._n_features_out:
            raise DataError(
                f"X: has {h.shape[1]} features, but transform gives {self._n_features_out}"
            )
        return to_user_array(self.model_.encoder, self.model_.decode_features(h)).reshape(
            len(h), -1
        )

    def score_samples(self, X: ArrayLike) -> Array:
        """Return the negative anomaly score, so that higher is more typical, as in scikit-learn."""
        data = self._read_input(X)
        return -self.model_.score(data, np.float64)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
