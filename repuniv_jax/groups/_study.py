"""The group study, as it registers itself."""

from repuniv_jax.groups._settings import GroupSettings, ReadingOptions
from repuniv_jax.study import Study

STUDY = Study(
    task="repuniv_jax.groups:GroupTask",
    settings=GroupSettings,
    reporter="repuniv_jax.groups._report.reporter:GroupReporter",
    measurements_to_analyse=35,
    default_recipe="fast",
    source_recipes=("paper", "paper-table"),
    naming=("group", "model"),
    bookkeeping=("block_rows", "embedding_grad"),
    cautions="repuniv_jax.groups._advice:cautions",
    describe="repuniv_jax.groups._advice:describe",
    read_network="repuniv_jax.groups._exchange.reading:read_if_network",
    reading_options=ReadingOptions,
    starting_weights="repuniv_jax.groups._exchange.reading:starting_weights",
    export_network="repuniv_jax.groups._exchange.writing:exported_arrays",
    export_state_dict="repuniv_jax.groups._exchange.writing:state_dict",
)
