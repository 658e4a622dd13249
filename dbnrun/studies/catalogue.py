"""Every report by its name, which is also its make target."""

from collections.abc import Callable
from pathlib import Path

from dbnrun.errors import ConfigError, format_suggestion
from dbnrun.io import files
from dbnrun.reporting.html import write_markdown_page
from dbnrun.studies import (
    autoencoders,
    belief_nets,
    evidence,
    few_labels,
    likelihoods,
    paper,
    records,
    suggestions,
)
from dbnrun.studies.study import ResultCollector, Study

REPORTS: dict[str, Callable[[Study], str]] = {
    "paper-seeds": evidence.report_seeds,
    "paper-sensitivity": evidence.report_sensitivity,
    "letters-best": records.report_letters,
    "captcha": few_labels.report_captcha,
    "mnist": records.report_mnist,
    "mnist-labels": few_labels.report_mnist_labels,
    "mnist-pool": few_labels.report_mnist_pool,
    "mnist-default": few_labels.report_default,
    "suggest": suggestions.report_suggestions,
    "mnist-likelihood": likelihoods.report_mnist_likelihood,
    "autoencoder": autoencoders.report_autoencoders,
    "generative": belief_nets.report_belief_net,
}


def write_report(name: str, results: Path, jobs: int, collect: ResultCollector) -> Path:
    """Write a report, or one part of the paper's, and return its page."""
    parts = {f"paper-{part}": [part] for part in paper.PARTS} | {"paper": list(paper.PARTS)}
    if name not in REPORTS | parts:
        known = [*parts, *REPORTS]
        advice = format_suggestion(name, known) or f"; the reports are {', '.join(known)}"
        raise ConfigError(f"{name}: no such report, and no run or sweep{advice}")
    study = Study(results, name if name in REPORTS else "paper", jobs, collect)
    if name in REPORTS:
        pages = {"report": REPORTS[name](study)}
    else:
        pages = paper.write_sections(study, parts[name])
        if name == "paper":
            pages["report"] = "\n".join(["# The article, reproduced\n", *pages.values()])
    for stem, text in pages.items():
        files.write_text(page := study.directory / f"{stem}.md", text)
    if "report" in pages:
        write_markdown_page(study.directory / "report.html", pages["report"])
    return page
