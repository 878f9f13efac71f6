import jax
import numpy as np
import pytest
from support import TINY_SUBLEQ, assert_trees_close, program_of, take

import repuniv_jax
from repuniv_jax._config.sweep_config import configure
from repuniv_jax._core.numerics import tracing_for
from repuniv_jax._engine.program import step_range
from repuniv_jax._engine.stacks import make_stacks
from repuniv_jax._engine.trainer import Trainer
from repuniv_jax.subleq import SubleqTask, random_states
from repuniv_jax.subleq._model.loss import scored_rows

ALL_ARMS = list(configure("subleq-study", {}).arms)
SOME_ARMS = ["baseline", "addleq", "gelu", "reverse"]


@pytest.mark.parametrize("arms", [SOME_ARMS, pytest.param(ALL_ARMS, marks=pytest.mark.slow)])
@pytest.mark.thorough
def test_the_study_advances_in_one_call_as_each_arm_would_alone(arms):
    # A large epsilon, because Adam turns gradients of rounding noise into steps of full size.
    settings = TINY_SUBLEQ | {"steps": 3, "batch_size": 8, "eps": 1e-3, "lr": 0.1}
    config = configure("subleq-study", settings | {"arms": arms, "seed_mapping": "vmap"})
    trainer = Trainer(stacks := make_stacks(config), config.invocation)
    trainer.start()
    trainer.advance([step_range(0, 3)] * len(stacks))
    for index, stack in enumerate(stacks):
        for arm, row in {x.arm: row for row, x in enumerate(stack.runs)}.items():
            alone = repuniv_jax.train("subleq-study", arms=[arm], **settings)
            together = take(trainer.fetch(index).params, row)
            assert jax.tree.structure(together) == jax.tree.structure(alone)
            for ours, theirs in zip(
                *map(jax.tree.leaves, (together, take(alone, -1))), strict=True
            ):
                np.testing.assert_allclose(ours, theirs, atol=1e-5, equal_nan=False)
            assert np.abs(together["b_U"]).max() > 1e-3


def test_the_study_has_18_networks_and_those_of_one_shape_share_a_stack():
    stacks = make_stacks(configure("subleq-study", {}))
    assert [len(stack.runs) for stack in stacks] == [12, 1, 1, 1, 1, 1, 1]


def test_the_papers_model_has_its_size_and_takes_a_step():
    params = repuniv_jax.train("subleq-paper", steps=1, batch_size=2)
    assert sum(x.size for x in jax.tree.leaves(params)) == 4_879_360
    assert np.abs(params["b_U"]).max() == pytest.approx(3e-4 / 1000, rel=1e-2)


def test_sampled_cells_stand_for_all_cells():
    task, key = SubleqTask(), jax.random.key(0)
    states = np.tile(
        jax.jit(random_states, static_argnums=(0, 2))(task.machine, key, 1), (20_000, 1)
    )
    rows, weights = scored_rows(task, states, key)
    _, everywhere = scored_rows(SubleqTask(scored_cells="all"), states[:1], key)
    mean_weight = np.bincount(np.ravel(rows), np.ravel(weights)) / len(states)
    np.testing.assert_allclose(mean_weight, everywhere[0], rtol=0.06)


def test_embedding_gradients_agree():
    tasks = [SubleqTask(**TINY_SUBLEQ, embedding_grad=path) for path in ("scatter", "matmul")]
    params, data = jax.jit(tasks[0].init)(*[key := jax.random.key(0)] * 2)
    with jax.default_matmul_precision("highest"):
        gradients = [jax.jit(jax.grad(x.loss))(params, data, key, 0)["W_E"] for x in tasks]
    assert_trees_close(*gradients, 1e-5)


# Where a gradient has low rank, rounding picks SOAP's basis. A large epsilon makes that harmless.
@pytest.mark.parametrize(("optimizer", "eps"), [("adamw", 1e-3), ("soap", 1)])
@pytest.mark.thorough
def test_stacks_that_an_accelerator_joins_train_as_they_would_apart(optimizer, eps):
    arms = ["addleq", "gelu", "layernorm", "rmsnorm", "two-heads", "reverse"]
    settings = TINY_SUBLEQ | {"steps": 3, "batch_size": 8, "eps": eps, "lr": 0.1}
    settings |= {"arms": arms, "optimizer": optimizer, "devices": 1, "d_model": 16}
    del settings["n_heads"]

    def trained():
        config = configure("subleq-study", settings)
        trainer = Trainer(stacks := make_stacks(config), config.invocation)
        trainer.start()
        measured = trainer.advance([step_range(0, 3, measure=True)] * len(stacks))
        return (
            trainer.program.joined,
            [trainer.fetch(x).params for x in range(len(stacks))],
            measured,
        )

    joined, *apart = trained()
    assert not joined
    with tracing_for("tpu"):
        joined, *together = trained()
    assert joined == ((0, 1, 2, 3, 4),)
    for ours, theirs in zip(*map(jax.tree.leaves, (together, apart)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-5, equal_nan=False)
    assert all(np.abs(params["b_U"]).max() > 2e-4 for params in together[0])


def test_an_accelerator_joins_only_stacks_that_compute_as_they_would_apart():
    def joined(**settings):
        with tracing_for("gpu"):
            program, _ = program_of(
                "subleq-study", arms=["gelu", "rmsnorm"], **TINY_SUBLEQ | settings
            )
        return program.joined

    assert joined() == ((0, 1),)
    for settings in ({"dropout": 0.1}, {"stop_after": 5}, {"seed_mapping": "loop"}):
        assert not joined(**settings)
