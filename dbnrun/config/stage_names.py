"""The names of the stages, as they stand in a run directory."""

FINETUNE = "finetune"


def get_rbm_stage_name(number: int) -> str:
    return f"rbm-{number}"
