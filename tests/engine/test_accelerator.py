"""An accelerator's code paths: lowered for one, and run here against the CPU's."""

import itertools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from support import TINY_GROUP, Regression, assert_trees_close, program_of, stacks_of, traced

from repuniv_jax import load, map_runs, run_sweep, train
from repuniv_jax._config.recipes import shipped_recipes
from repuniv_jax._core.numerics import tracing_for, tracing_for_card
from repuniv_jax._device import compiling, mapping
from repuniv_jax._device.compiling import Effort
from repuniv_jax._engine.program import step_range
from repuniv_jax._engine.trainer import Trainer, choose_effort


def lowered_for(platforms, recipe, **settings):
    with tracing_for("gpu"):
        program, _ = program_of(recipe, **settings)
        return traced(program).lower(lowering_platforms=platforms).as_text()


# These only combine the models of others.
COMBINING = ("architectures", "fast-dihedral", "fast-table", "lottery")
COMBINING += ("subleq-basin", "subleq-steps", "subleq-optimisers")


# Fewer blocks, and fewer groups of one kind, have all the operations of the whole recipe.
SMALLER = {x: {"n_layers": 2} for x in ("subleq", "subleq-exact", "subleq-paper", "subleq-study")}
SMALLER |= {"paper-table": {"group": "C113,S6"}}
CASES = [(x, SMALLER.get(x, {})) for x in shipped_recipes() if x not in COMBINING]
CASES += [pytest.param(x, {}, marks=pytest.mark.slow) for x in (*SMALLER, *COMBINING)]


@pytest.mark.parametrize(("recipe", "settings"), CASES)
def test_every_recipe_lowers_for_cuda_and_tpu(recipe, settings):
    module = lowered_for(("cuda", "tpu"), recipe, **settings)
    assert "stablehlo.dot_general" in module
    assert not re.search(
        r"xf64>|<f64>|callback|stablehlo\.(scatter|infeed|outfeed|send|recv)", module
    )


@pytest.mark.parametrize(
    ("precision", "formats"),
    [
        ("float32", []),
        ("mixed", ["f16 1", *["bf16 1"] * 3]),
        ("tf32", ["tf32 1"] * 4),
        ("bfloat16", ["bf16 1"] * 4),
        ("bfloat16x6", ["bf16 6"] * 4),
    ],
)
def test_a_card_rounds_the_pairs_products_and_no_others(precision, formats):
    settings = TINY_GROUP | {"precision": precision, "optimizer": "soap"}
    with tracing_for_card(9.0):
        module = lowered_for(("cuda",), "fast", **settings)
    rounded = [x for x in module.split("\n") if "stablehlo.dot_general" in x and "HIGHEST" not in x]
    # The logits, two products back through them, and the embeddings' gradient.
    found = [re.search(r"lhs_precision_type = (\w+).*operations = (\d)", x) for x in rounded]
    assert sorted(" ".join(x.groups()) for x in found) == sorted(formats)


@pytest.mark.parametrize("optimizer", ["adamw", "soap"])
def test_bursts_take_exactly_the_steps_asked_for_wherever_they_are_cut(optimizer):
    settings = {"task": Regression(), "optimizer": optimizer, "seeds": 3, "devices": 1}
    settings |= {"steps": 63, "lr": 1e-2, "eps": 1e-3, "schedule": "linear"}
    with tracing_for("cpu"):
        expected = train(**settings)
    with tracing_for("gpu"):
        trainer, ends = Trainer(*stacks_of(**settings)), []
        assert trainer.burst > 1 and trainer.program.layouts[0].width == 3
        for cuts in ([0, 63], [0, 0, 1, 20, 21, 22, 49, 63]):
            trainer.start()
            for first, stop in itertools.pairwise(cuts):
                trainer.advance([step_range(first, stop)])
            ends.append(trainer.fetch(0))
    assert_trees_close(*ends)
    assert_trees_close(ends[0].params, expected, 1e-4)


@pytest.mark.parametrize(
    ("recipe", "settings", "effort"),
    [
        ("fast", {"seeds": 50}, Effort.PLAIN),
        ("paper", {"seeds": 50}, Effort.TUNED),
        ("subleq", {}, Effort.PLAIN),
        ("subleq-study", {}, Effort.HASTY),
        ("fast", {"precision": "bfloat16x6"}, Effort.SPLIT),
        ("fast", {"autotune": True}, Effort.TUNED),
        ("paper", {"seeds": 50, "autotune": False}, Effort.PLAIN),
    ],
)
def test_only_a_long_sweep_is_tuned(recipe, settings, effort):
    with tracing_for("gpu"):
        assert choose_effort(*program_of(recipe, **settings)) is effort


@pytest.mark.parametrize("runs_that_fit", [7, 3, 0.5])
def test_map_runs_is_as_wide_as_fits(runs_that_fit, monkeypatch):
    stack = np.random.default_rng(0).normal(size=(7, 5, 5)).astype(np.float32)
    monkeypatch.setattr(mapping, "usable_bytes", lambda _: runs_that_fit * 2 * stack[0].nbytes)
    with tracing_for("gpu"):
        squares = map_runs(lambda x: jnp.dot(x, x))
        np.testing.assert_allclose(squares(stack), stack @ stack, atol=1e-5)
        product = re.search("dot_general.*-> tensor<(.*)xf32>", squares.lower(stack).as_text())
    assert product[1] == f"{max(1, int(runs_that_fit))}x5x5"


@pytest.mark.thorough
def test_the_analysis_is_vmapped_and_finds_what_the_cpus_does(tmp_path, monkeypatch):
    settings = TINY_GROUP | {"seeds": 5, "steps": 30, "snapshots": 2, "verbose": False}
    monkeypatch.setattr("repuniv_jax._pipeline.reporting.write_page", lambda *_: None)
    widths, build = [], compiling.build

    def noting(jitted, first, *rest, effort):
        if jitted.__name__ not in ("forward", "fresh_weights"):  # a single pass gains nothing
            widths.extend(x.shape[0] for x in jax.tree.leaves(first)[:1] if hasattr(x, "shape"))
        return build(jitted, first, *rest, effort=effort)

    with tracing_for("cpu"):
        plain = run_sweep(out=tmp_path, **settings).analysis
    monkeypatch.setattr(compiling, "build", noting)
    with tracing_for("gpu"):
        (tmp_path / "analysis.nc").unlink()
        run_sweep(out=tmp_path, **settings)
    assert set(widths) == {5}
    # Rounding decides a neuron's best subgroup where two fit it equally well.
    ties = [name for name in plain if "neuron_coset" in name]
    both = (found.drop_vars(ties) for found in (load(tmp_path).analysis, plain))
    xr.testing.assert_allclose(*both, rtol=1e-3, atol=1e-3)
