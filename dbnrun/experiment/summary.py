"""How a run interpreted its data: as lines for the user, and as a record for `run.json`."""

import os
from itertools import chain

from dbnrun.config.schema import Config
from dbnrun.data.splits import Split, Splits
from dbnrun.experiment.experiment import Experiment
from dbnrun.runs.manifest import DataRecord
from dbnrun.tasks.label_checks import describe_combined_labels


def _count_rows(splits: Splits) -> dict[str, int]:
    subsets = {"labelled": splits.train, **splits.held_out}
    return {"training": len(splits.pretraining_rows)} | {n: len(s) for n, s in subsets.items() if s}


def format_data_summary(experiment: Experiment, is_legacy: bool = False) -> list[str]:
    """Return the lines that a run prints before it trains."""
    splits, schema, encoder = experiment.splits, experiment.splits.schema, experiment.encoder
    counts = ", ".join(f"{count:,} {name}" for name, count in _count_rows(splits).items())
    inputs = f"{schema.feature_count:,} features"
    if schema.is_image:
        kind = (
            "colour"
            if schema.channel_count > 1
            else "deep grey"
            if schema.is_high_bit_depth
            else "grey"
        )
        inputs = f"{schema.shape[0]}×{schema.shape[1]} {kind} images"
    elif schema.encoder_name:
        inputs += f" from {schema.encoder_name} at revision {schema.encoder_revision[:8]}"
    elif encoder.input_count != schema.feature_count:
        inputs += f" as {encoder.input_count:,} inputs"
    lines = [
        *splits.notes,
        f"data: {counts}; {inputs}; scaling: {encoder.scaler.kind}; visible units: "
        f"{experiment.visible.name}",
    ]
    for name, split in {} if schema.is_image else splits.held_out.items():
        lines += encoder.collect_input_warnings(name, split.data.x[split.indices])
    lines.append(f"layers: {', '.join(map(str, experiment.config.layers))}")
    if task := experiment.task:
        lines.append(
            f"task: {task.name}; {task.describe()}{describe_combined_labels(task.class_names)}"
        )
    elif experiment.is_pretraining_only and not splits.train:
        lines.append("there are no labels, so the RBMs are the result")
    if is_legacy:
        lines.append(
            "an older version began this run, so it keeps its columns and its random split; "
            "--force trains it by the current rules"
        )
    return lines


def build_data_record(config: Config, experiment: Experiment, hashes: dict[str, str]) -> DataRecord:
    splits, encoder, units = experiment.splits, experiment.encoder, experiment.visible.name
    skipped = [line for data in splits.sources for line in data.skipped]
    paths = tuple(chain(*config.data.get_paths().values()))
    accessed = [
        os.path.abspath(path)
        for data in splits.sources
        for path in (data.source, *data.image_directories)
    ]
    return DataRecord(
        files={
            d.source: Split.from_dataset(d).compute_digest()
            for d in splits.sources
            if d.source.startswith(paths)
        },
        hashes=hashes,
        paths=list(dict.fromkeys([*paths, *accessed])),
        examples={name: split.compute_identity() for name, split in splits.held_out.items()},
        rows=_count_rows(splits),
        inputs=[*splits.schema.shape, encoder.input_count, encoder.scaler.kind, units],
        scaling=encoder.scaler.kind,
        visible_units=units,
        dropped_copies=splits.dropped_row_count,
        skipped_count=len(skipped),
        skipped=skipped,
    )
