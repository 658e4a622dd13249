"""Single RBMs as models of MNIST, beside the published log-likelihoods."""

from dbnrun.arrays import RowView
from dbnrun.inference.likelihood import LikelihoodEstimator
from dbnrun.io.image_grid import save_image_grid
from dbnrun.runs import manifest, serialization
from dbnrun.studies.study import Overrides, Study
from dbnrun.tasks import Scores


def _format_interval(scores: Scores, key: str) -> str:
    return "{:.2f} ({:.2f} to {:.2f})".format(scores[key], *scores[f"{key}_interval"])


def report_mnist_likelihood(study: Study) -> str:
    models: dict[str, tuple[str, Overrides]] = {
        "500 units, stochastic": ("mnist/likelihood-500", {}),
        "16 units": ("mnist/likelihood-16", {}),
        "16 units, inverted": ("mnist/likelihood-16", {"data.mnist.polarity": "inverted"}),
    }
    records = dict(zip(models, ["−86.34", "−142.56", "−142.09"], strict=True))
    rows, long_steps, short_steps = [], study.size.chain_steps * 5, study.size.chain_steps // 2
    for name, directory in study.train_directories(models, finetune=False).items():
        model, is_large = serialization.load_model(directory), name.startswith("500")
        encoder, (rbm,) = model.encoder, model.rbms
        test = RowView.from_array(model.read_data(study.get_test_file(*models[name])).x)
        exact = ""
        if not is_large:
            scores = LikelihoodEstimator(encoder, rbm, test).compute_scores(test)
            exact = f"{scores['log_likelihood']:.2f}"
        steps = long_steps if is_large else short_steps
        scores = LikelihoodEstimator(encoder, rbm, test, "ais", steps).compute_scores(test)
        both = [_format_interval(scores, f"{prefix}log_likelihood") for prefix in ("", "reverse_")]
        seconds = manifest.load_manifest(directory).stages["rbm-1"].seconds
        rows.append([name, records[name], exact, *both, f"{seconds:.0f}"])
        if is_large:
            save_image_grid(
                study.directory / "samples.png", model.sample(steps=study.size.chain_steps), 20
            )
    header = ["model", "record", "exact", "AIS", "reverse AIS", "training seconds"]
    return (
        "# MNIST test log-likelihood\n\nIn nats, with 95% intervals. Each way has 100 chains of "
        f"{long_steps:,} steps for 500 units, and 400 of {short_steps:,} for 16, whose pixels are "
        "thresholded.\n\n"
        f"{study.write_table('likelihood', header, rows)}\n![Samples from 500 units](samples.png)\n"
    )
