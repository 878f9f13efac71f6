"""A researcher's own split, labels, loss and model are what is trained on and measured."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import log_softmax
from support import TINY_GROUP

from repuniv_jax import InputError, groups, initialize, load, run_analysis, run_sweep
from repuniv_jax.groups import GroupTask

KEYS = jax.random.key(0), jax.random.key(1)
SMALL = {"group": "S4", "d_embed": 8, "d_hidden": 12}


def data_of(**settings):
    return jax.device_get(jax.jit(GroupTask(**SMALL, **settings).init)(*KEYS)[1])


def trained_on(data):
    mask = np.zeros_like(data["train_mask"])
    mask[*data["train_examples"][:2]] = True
    return mask


@pytest.mark.parametrize("split", ["random", "rows", "cosets"])
def test_splits_hold_out_whole_blocks_and_are_nested(split):
    small, large = (data_of(split=split, train_frac=x) for x in (0.25, 0.75))
    mask, table = large["train_mask"], groups.make_group("S4").table
    assert (trained_on(large) == mask).all() and large["train_examples"].shape[1] == 432
    assert mask[small["train_mask"]].all() and small["train_mask"].sum() == 144
    assert (mask.all(axis=1) == mask.any(axis=1)).all() == (split == "rows")
    fixing = [
        h
        for h in range(24)
        if (mask[table[:, h]] == mask).all() and (mask[:, table[:, h]] == mask).all()
    ]
    assert len(fixing) == (3 if split == "cosets" else 1)


@pytest.mark.parametrize("rows", [slice(1, None), slice(20, None)])
def test_a_mask_is_neither_cut_nor_padded(rows):
    mask = np.zeros((24, 24), bool)
    mask[rows] = True
    task = GroupTask(**SMALL)
    for data in (task.data_for(jnp.asarray(mask)), data_of(train_mask=mask)):
        assert (trained_on(data) == mask).all() and data["train_examples"].shape[1] == mask.sum()
    assert not (trained_on(jax.jit(task.data_for)(mask)) & ~mask).any()


def test_a_mask_of_another_size_from_init_is_refused():
    @dataclass(frozen=True)
    class Drawn(GroupTask):
        def init(self, init_key, data_key):
            mask = jax.random.bernoulli(data_key, 0.2, (6, 6))
            return self.init_weights(init_key), self.data_for(mask)

    with pytest.raises(InputError, match="room for 25"):
        initialize(task=Drawn(**TINY_GROUP), seeds=1, devices=1)


def test_a_masks_file_is_kept_and_checked(tmp_path):
    np.save(file := tmp_path / "mine.npy", mask := np.tri(6))
    settings = {
        "seeds": 1,
        "steps": 0,
        "analysis": False,
        "verbose": False,
        "out": tmp_path / "out",
    }
    run_sweep(group="S3", d_embed=8, d_hidden=12, train_mask=file, **settings)
    for wrong, message in (
        ({"group": "S4"}, "must be 24 x 24"),
        ({"train_frac": 0.5}, "already says"),
    ):
        with pytest.raises(InputError, match=message):
            run_sweep(**{"group": "S3"} | wrong, train_mask=file)
    with pytest.raises(InputError, match="square array of booleans"):
        run_sweep(group="S3", train_mask=2 * mask)
    file.unlink()
    results = run_sweep(tmp_path / "out/config.yaml", **settings)
    assert (results.data(0)["train_mask"] == mask).all() and results.task(0).n_train == 21


@pytest.mark.parametrize("loss", ["cross_entropy", "mse"])
def test_training_is_measured_against_its_own_labels_and_loss(loss):
    task = GroupTask(**SMALL, label_noise=0.25, loss=loss, operation="quotient")
    params, data = jax.jit(task.init)(*KEYS)
    a, b, labels = np.asarray(data["train_examples"])
    logits, true = np.asarray(task.logits(params, a, b), float), task.answers[a, b]
    is_corrupted, one_hot = labels != true, np.eye(24)[labels]
    assert is_corrupted.sum() == round(0.25 * 230) and task.fits_kernel == (loss != "mse")
    value = (
        np.mean((logits - one_hot) ** 2)
        if loss == "mse"
        else -np.mean((log_softmax(logits, 1) * one_hot).sum(1))
    )
    expected = {
        "train_loss": value,
        "train_acc": np.mean(logits.argmax(1) == labels),
        "corrupted_label_acc": np.mean((logits.argmax(1) == labels)[is_corrupted]),
        "corrupted_true_acc": np.mean((logits.argmax(1) == true)[is_corrupted]),
    }
    measured = jax.jit(task.measure)(params, data)
    assert {name: measured[name] for name in expected} == pytest.approx(expected, rel=1e-4)
    assert jax.jit(task.loss)(params, data, KEYS[0], 0) == pytest.approx(value, rel=1e-4)


@pytest.mark.parametrize("name", ["logits", "run_with_cache", "answers"])
def test_an_override_that_would_be_ignored_is_refused(name):
    with pytest.raises(InputError, match=f"overrides {name}"):
        type("Own", (GroupTask,), {name: property(lambda _: 0)})()


def test_an_own_forward_pass_is_used_everywhere(tmp_path):
    @dataclass(frozen=True)
    class Zero(GroupTask):
        def forward(self, params, x, hook):
            return 0 * super().forward(params, x, hook)

    task = Zero(**TINY_GROUP)
    results = run_sweep(task=task, seeds=1, steps=20, devices=1, out=tmp_path / "a", verbose=False)
    assert not task.fits_kernel and task.n_neurons == 12 and "restricted_loss" not in results.runs
    assert results.runs.train_acc[0] == 0 and results.runs.test_loss[0] == pytest.approx(np.log(6))
    assert not results.task(0).run_with_cache(results.params(0))[0].any()
    with pytest.raises(InputError, match="forward pass of their own"):
        load(tmp_path / "a").task(0).run_with_cache(results.params(0))


def test_own_and_recorded_networks_get_their_verdicts(tmp_path):
    def as_function(task, params):
        def function(a, b):
            logits, cache = task.run_with_cache(params, a, b)
            return logits, cache["blocks.0.mlp.hook_post"]

        return function

    controls = groups.rho_set_network("S4"), groups.lookup_network("S4")
    recorded = [groups.record(as_function(*control), group="S4") for control in controls]
    results = run_analysis(*recorded, out=tmp_path, verbose=False)
    assert results.runs.mechanism.tolist() == ["irreps", "unexplained"]
    assert results.similarity("function")[0, 1] > 0.9 > results.similarity("parts")[0, 1]

    @dataclass(frozen=True)
    class Own(GroupTask):
        def forward(self, params, x, hook):
            logits, neurons = as_function(*controls[0])(x[:, 0], x[:, 1])
            hook("neurons", neurons)
            return logits

    assert groups.mechanism(Own(group="S4"), {}).mechanism == "irreps"
    with pytest.raises(InputError, match=r"Return logits of shape \(576, 24\)"):
        groups.record(lambda a, b: np.zeros((len(a), 3, 24)), group="S4")
