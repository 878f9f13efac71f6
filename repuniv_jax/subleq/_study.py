"""The SUBLEQ study, as it registers itself."""

from repuniv_jax.study import Study
from repuniv_jax.subleq._settings import SubleqSettings

STUDY = Study(
    task="repuniv_jax.subleq:SubleqTask",
    settings=SubleqSettings,
    reporter="repuniv_jax.subleq._report.reporter:SubleqReporter",
    measurements_to_analyse=60,
    default_recipe="subleq",
    source_recipes=("subleq-paper",),
    source="upstream model",
    bookkeeping=("embedding_grad",),
    named_weights=(
        ("constructed", "repuniv_jax.subleq._model.construction:construct_for_training"),
        ("rescaled", "repuniv_jax.subleq._model.construction:construct_rescaled"),
    ),
)
