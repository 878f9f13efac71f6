"""A setting is refused exactly where it would change nothing that is computed."""

import jax
import numpy as np
import optax
import pytest
from support import TINY_SUBLEQ, Regression

from repuniv_jax import InputError
from repuniv_jax._config import sweep_config
from repuniv_jax._config.declared import Rates, Training
from repuniv_jax._config.registry import study_fields
from repuniv_jax._config.sweep_config import configure, from_source
from repuniv_jax._core.settings import fields_of
from repuniv_jax._engine.optimizers import make_optimizer
from repuniv_jax._engine.packing import Packing

# For every setting, a value other than the one that the sweeps below have.
OTHER = {
    **{"group": "C6", "train_frac": 0.5, "activation": "gelu", "n_layers": 2, "bias": True},
    **dict.fromkeys(("d_embed", "d_hidden", "d_model", "d_head", "d_mlp", "batch_size"), 12),
    **{"n_heads": 1, "norm": "rms", "embedding": "tied", "init_scale": 2, "operation": "quotient"},
    **{"block_rows": 4, "embedding_grad": "matmul", "boost_irrep": "standard", "boost": 3},
    **{"machine": "9x5bit", "instruction": "addleq", "dropout": 0.1, "init_std": 0.1},
    **{"changed_weight": 2, "scored_cells": 3, "curriculum": True, "close_calls": 0.5},
    **{"blank_memory": 0.5, "lr": 0.5, "weight_decay": 0.5, "beta1": 0.5, "beta2": 0.5, "eps": 0.5},
    **{"adam_lr_scale": 2, "schedule": "cosine", "warmup_steps": 5, "clip": 0.5},
    **{"train_mask": np.tri(6), "split": "rows", "label_noise": 0.5, "loss": "mse"},
}
# These are no part of an update, and other tests show what they do.
OF_THE_LOOP = {"optimizer", "steps", "precision", "measure_every", "snapshots", "stop_after"}
BOOSTED = {"group": "S3", "boost_irrep": "sign", "boost": 2}
MODELS = {
    "mlp": BOOSTED,
    "one-hot mlp": BOOSTED | {"embedding": "one_hot"},
    "transformer": BOOSTED | {"model": "transformer"},
    "subleq": TINY_SUBLEQ | {"task": "subleq"},
    "reverse": TINY_SUBLEQ | {"task": "subleq", "instruction": "reverse"},
}
OPTIMISERS = {name: name for name in ("adamw", "adam", "sgd", "muon", "soap")}
OPTIMISERS |= {"a function": optax.adamw, "one that is made": optax.adamw(1e-3)}


def traced(function):
    trace = jax.make_jaxpr(function)()
    return str(trace), [np.asarray(x).tobytes() for x in trace.consts]


def what_the_task_computes(config):
    task = config.make_task(config.runs[0])

    def loss():
        key = jax.random.key(0)
        return task.loss(*task.init(key, key), key, 0)

    return traced(loss)


def what_the_optimiser_computes(config):
    settings = config.runs[0].settings
    training = Training(**{name: settings[name] for name in fields_of(Training)})
    optimizer = make_optimizer(training, settings["lr"], settings["weight_decay"])

    def update():
        params = {"W": jax.numpy.ones((2, 2)), "b": jax.numpy.ones(2)}
        if isinstance(training.optimizer, str):
            params = Packing.of(params, ()).pack(params)
        return optimizer.update(params, optimizer.init(params), params, step=jax.numpy.int32(1))

    return traced(update)


def refused_and_idle(usual, names, computed):
    def configured(**change):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sweep_config, "check_all_apply", lambda *_: [])
            return configure(None, usual | change)

    before, refused = computed(configured()), set()
    for name in names:
        try:
            configure(None, usual | {name: OTHER[name]})
        except InputError as error:
            assert str(error).startswith(f"{name}=") and "would do nothing" in str(error)
            refused.add(name)
    return refused, {x for x in names if computed(configured(**{x: OTHER[x]})) == before}


@pytest.mark.parametrize("usual", MODELS.values(), ids=MODELS)
def test_every_setting_of_each_model(usual):
    names = study_fields(usual.get("task", "group")).keys() - {"model", "own_neurons"}
    refused, idle = refused_and_idle(usual, names, what_the_task_computes)
    assert refused == idle != names


@pytest.mark.parametrize("optimizer", OPTIMISERS.values(), ids=OPTIMISERS)
def test_every_setting_of_each_optimiser(optimizer):
    usual = {"task": Regression(), "optimizer": optimizer}
    names = fields_of(Rates, Training).keys() - OF_THE_LOOP
    refused, idle = refused_and_idle(usual, names, what_the_optimiser_computes)
    assert refused == idle != names


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ({"d_mlp": "16,1024"}, "d_mlp=16,1024 would do nothing.*give d_hidden"),
        ({"own_neurons": 3}, "Override GroupTask.forward"),
        ({"d_mlp": 512}, "give d_hidden"),
        ({"optimizer": optax.adamw, "beta2": 0.9}, r"partial\(optax.adamw, b2="),
        ({"boost_irrep": "sign"}, "boost=2"),
        ({"task": "subleq", "init": "rescaled", "init_std": 1}, "init replaces"),
        ({"task": "subleq", "init": "rescaled", "init_seeds": 2}, "Add init_noise"),
        ({"arms": {"a": {"d_mlp": 8}, "b": {"model": "transformer"}}}, "in the arm a"),
    ],
)
def test_the_refusal_says_what_was_meant(typed, advice):
    with pytest.raises(InputError, match=advice):
        configure(None, typed)


@pytest.mark.parametrize(
    "text", ["d_mlp: 16", "seeds: 3\ninit_seeds: 2", "arms: {a: {n_heads: 2}}"]
)
def test_a_file_is_held_to_the_same(text, tmp_path):
    (path := tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(InputError, match="would do nothing"):
        configure(path, {})


def test_a_setting_may_reach_only_some_runs_and_a_recipe_may_have_spare_ones():
    both = {"model": "mlp,transformer"}
    assert not configure(None, both | {"d_mlp": 16}).notices
    assert "no effect on some runs" in configure(None, both | {"d_mlp": "16,32"}).notices[0]
    assert configure("subleq", {"optimizer": "sgd"}).runs
    differences = from_source(configure(None, {"optimizer": optax.adam(0.1)}))
    assert [text.split()[0] for text in differences] == ["steps", "optimizer"]


def test_an_arm_that_a_typed_setting_makes_a_copy_of_another_is_left_out():
    config = configure("subleq-study", {"n_heads": 8})
    assert len(config.runs) == 17 and "two-heads would repeat baseline" in config.notices[0]
    assert len(configure("subleq-study", {"seeds": 2}).runs) == 26
