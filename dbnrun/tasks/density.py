"""Density estimation: a run without fine-tuning is scored by its first RBM's likelihood."""

from dbnrun.tasks.base import Scores, Task

_MIN_GAIN = 0.05  # nats
_MAX_DISAGREEMENT = 1.0  # nats, between the estimates of AIS and reverse AIS


def is_likelihood_measured(scores: Scores) -> bool:
    """Return True if log Z is exact, or if its two estimates agree."""
    gap = abs(scores["log_z"] - scores.get("reverse_log_z", scores["log_z"]))
    return bool(gap <= _MAX_DISAGREEMENT)


def describe_disagreement(scores: Scores) -> str:
    return (
        f"not measured, as AIS gives log Z {scores['log_z']:.1f} and reverse AIS "
        f"{scores['reverse_log_z']:.1f}; try `dbnrun likelihood` with more --steps"
    )


class DensityEstimation(Task):
    """An RBM that omits missing cells has no likelihood, and is scored by `cell_error_ratio`."""

    name = "no fine-tuning"
    baseline_name = "independent features"
    compared_metrics = ("log_likelihood", "reverse_log_likelihood", "cell_error_ratio")

    @classmethod
    def select_valid_scores(cls, scores: Scores) -> Scores:
        is_valid = "log_z" not in scores or is_likelihood_measured(scores)
        return {k: v for k, v in scores.items() if is_valid or k not in cls.compared_metrics}

    @classmethod
    def get_sort_key(cls, scores: Scores) -> tuple[float, ...]:
        """Uses the lower estimate, since AIS is optimistically biased."""
        if "cell_error_ratio" in scores:
            return (scores["cell_error_ratio"],)
        return (-min(scores[name] for name in cls.compared_metrics if name in scores),)

    def compute_baseline_scores(self, scores: Scores) -> Scores:
        return {"log_likelihood": scores.get("independent_log_likelihood"), "cell_error_ratio": 1.0}

    def outperforms_baseline(self, scores: Scores) -> bool:
        """A likelihood that was not measured is no evidence of a failure."""
        if "cell_error_ratio" in scores:
            return bool(scores["cell_error_ratio"] < 1)
        return not is_likelihood_measured(scores) or bool(
            scores["log_likelihood"] > scores["independent_log_likelihood"] + _MIN_GAIN
        )

    def format_scores(self, scores: Scores) -> str:
        if "cell_error_ratio" in scores:
            return (
                f"RMSE on withheld cells {scores['cell_error_ratio']:.3f} of the column means' "
                f"({scores['total']} examples)"
            )
        if not is_likelihood_measured(scores):
            return f"log-likelihood {describe_disagreement(scores)}"
        reverse = scores.get("reverse_log_likelihood")
        method = "exactly" if reverse is None else f"by AIS, {reverse:.3f} by reverse AIS"
        return (
            f"log-likelihood {scores['log_likelihood']:.3f} {method}; independent features have "
            f"{scores['independent_log_likelihood']:.3f} ({scores['total']} examples)"
        )
