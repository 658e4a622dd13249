"""The article's experiments over many seeds, and under the choices that it leaves open."""

from dbnrun.config.stage_names import FINETUNE
from dbnrun.studies.paper import NETS
from dbnrun.studies.study import (
    Overrides,
    Study,
    compute_mean_accuracy,
    compute_paired_difference,
    get_accuracy,
)
from dbnrun.sweep.compare import Run
from dbnrun.sweep.intervals import MeanEstimate


def _scale_noise(factor: float) -> Overrides:
    return {
        "data.generate.train.noise": [level * factor for level in (0, 0.05, 0.1)],
        "data.generate.validation.noise": [level * factor for level in (0.05, 0.1, 0.15)],
    }


VARIANTS: dict[str, Overrides] = {
    "as reproduced": {},
    "top-left placement": {"data.generate.placement": "top-left"},
    "inverted polarity": {"data.generate.polarity": "inverted"},
    "half the noise": _scale_noise(0.5),
    "double the noise": _scale_noise(2),
    "234 training images": {"data.generate.train.copies": [1, 1, 1]},
    "1,638 training images": {"data.generate.train.copies": [1, 10, 10]},
    "random layers from deviation 0.01": {"finetune.init": 0.01},
    "random layers from deviation 0.3": {"finetune.init": 0.3},
}


def _get_cross_entropy(run: Run) -> float:
    return float(run.metrics["test"]["cross_entropy"])


def report_seeds(study: Study) -> str:
    runs = study.train_runs(
        {
            (net, s): (f"paper/{net}", {"seed": s})
            for net in NETS
            for s in range(study.size.seed_count)
        }
    )
    by_net = {net: [runs[net, seed] for seed in range(study.size.seed_count)] for net in NETS}
    fonts = list(by_net["dbn"][0].metrics["test"]["by_font"])
    scores, by_font = [], []
    for net, group in by_net.items():
        epochs = MeanEstimate.from_values([run.manifest.stages[FINETUNE].epochs for run in group])
        error = MeanEstimate.from_values([_get_cross_entropy(run) for run in group])
        measured = [f"{compute_mean_accuracy(group):.2f}", f"{error:.3f}", f"{epochs:.0f}"]
        scores.append([NETS[net].title, NETS[net].accuracy, *measured])
        font_scores = [run.metrics["test"]["by_font"] for run in group]
        means = [
            MeanEstimate.from_values(
                [100 * scores_by_font[font]["accuracy"] for scores_by_font in font_scores]
            )
            for font in fonts
        ]
        by_font.append([NETS[net].title, *(f"{mean:.1f}" for mean in means)])
    differences = [
        [
            f"pre-trained deep − {NETS[net].title}",
            f"{compute_paired_difference(by_net['dbn'], by_net[net], get_accuracy):+.2f}",
            f"{compute_paired_difference(by_net['dbn'], by_net[net], _get_cross_entropy):+.3f}",
        ]
        for net in NETS
        if net != "dbn"
    ]
    return "\n".join(
        [
            f"# The article's table over {study.size.seed_count} seeds\n\nEach seed draws "
            "new noise and new weights. Test means, ± their 95% intervals.\n",
            study.write_table(
                "seeds", ["net", "article %", "accuracy %", "error", "epochs"], scores
            ),
            study.write_table(
                "differences", ["paired by seed", "accuracy, points", "error"], differences
            ),
            study.write_table("fonts", ["accuracy % by font", *fonts], by_font),
        ]
    )


def report_sensitivity(study: Study) -> str:
    nets: dict[str, tuple[str, Overrides]] = {
        "shallow": ("paper/shallow", {}),
        "control": ("paper/deep-control", {}),
        "Glorot control": ("paper/deep-control", {"finetune.init": "glorot"}),
        "Glorot, no stop factor": (
            "paper/deep-control",
            {"finetune.init": "glorot", "finetune.cv_stop_factor": None},
        ),
        "pre-trained": ("paper/dbn", {}),
    }
    runs = study.train_runs(
        {
            (variant, net, seed): (config, {"seed": seed, **overrides, **net_overrides})
            for net, (config, net_overrides) in reversed(nets.items())
            for variant, overrides in VARIANTS.items()
            for seed in range(study.size.reduced_seed_count)
        }
    )
    rows = []
    for variant in VARIANTS:
        groups = {
            net: [runs[variant, net, seed] for seed in range(study.size.reduced_seed_count)]
            for net in nets
        }
        difference = compute_paired_difference(
            groups["pre-trained"], groups["shallow"], get_accuracy
        )
        rows.append(
            [
                variant,
                *(f"{compute_mean_accuracy(g):.1f}" for g in groups.values()),
                f"{difference:+.1f}",
            ]
        )
    return (
        f"# What the article leaves open\n\nTest accuracy in per cent over "
        f"{study.size.reduced_seed_count} seeds, ± its 95% interval. The Glorot controls set their "
        "own initial weights, so the last two variants leave them unchanged.\n\n"
        + study.write_table("sensitivity", ["variant", *nets, "pre-trained − shallow"], rows)
    )
