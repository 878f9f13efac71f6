"""One contract for every architecture: training, cache, analysis and export."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import erf, softmax
from support import assert_trees_close

import repuniv_jax
from repuniv_jax import InputError, groups
from repuniv_jax._config.registry import study_fields
from repuniv_jax._config.unused import unused_in
from repuniv_jax._core.errors import NoKernel
from repuniv_jax.groups import GroupTask
from repuniv_jax.groups._model.view import as_seen, view_of

SMALL = {"group": "S3", "d_embed": 5, "d_hidden": 7, "d_model": 8, "n_heads": 2, "d_head": 3}
SMALL |= {"d_mlp": 9, "train_frac": 0.7}
T = {"model": "transformer"}
TIED = {"embedding": "tied", "operation": "quotient", "batch_size": 9, "init_scale": 2}
DEEP = {"n_layers": 2, "norm": "layer", "bias": True}
ARCHITECTURES = {
    "mlp-one-hot": {"embedding": "one_hot", "bias": True, "train_frac": 1},
    "mlp-deep": TIED | DEEP | {"activation": "gelu"},
    "deep": T | TIED | DEEP,
    "one-hot": T | {"embedding": "one_hot", "norm": "rms"},
}
# These go through all but the sweep, which would only repeat the others' code.
FURTHER = {
    "mlp-tied": TIED,
    "tied": T | TIED,
    "mlp": {},
    "mlp-one-hot-plain": {"embedding": "one_hot"},
    "mlp-final": {"n_layers": 3, "norm": "final"},
    "transformer": T,
    "one-hot-plain": T | {"embedding": "one_hot"},
    "final": T | {"norm": "final", "embedding": "tied", "embedding_grad": "matmul"},
}


def network(name):
    """Weights with no special values, as biases have at first."""
    task, rng = GroupTask(**SMALL | (ARCHITECTURES | FURTHER)[name]), np.random.default_rng(0)
    params, data = jax.device_get(jax.jit(task.init)(*jax.random.split(jax.random.key(0))))
    return (
        task,
        {k: x + 0.3 * rng.normal(size=x.shape).astype("f") for k, x in params.items()},
        data,
    )


def float64_logits(task, params, a, b):
    """One pair, one position and one head at a time."""
    n, w = task.group.order, {name: np.asarray(x, float) for name, x in params.items()}
    act = {"relu": lambda x: np.maximum(x, 0), "gelu": lambda x: x * (1 + erf(x / 2**0.5)) / 2}

    def norm(x, name, s=""):
        if f"{name}_w{s}" not in w:
            return x
        x = x - x.mean() * (task.norm != "rms")
        return x / np.sqrt(np.mean(x**2) + 1e-5) * w[f"{name}_w{s}"] + w.get(f"{name}_b{s}", 0)

    suffixes = ["", *(f"_{layer}" for layer in range(1, task.n_layers))]
    if task.model == "mlp":
        shared = w.get("W_ab", np.eye(n))
        x = np.concatenate([w.get("W_a", shared)[a], w.get("W_b", shared)[b]])
        for s in suffixes:
            x = act[task.activation](norm(x @ w[f"W_in{s}"] + w.get(f"b_in{s}", 0), "ln", s))
        return x @ w["W_U"] + w.get("b_U", 0)
    W_E = w.get("W_E", np.eye(n + 1, task.d_model))
    x = W_E[[a, b, n]] + w["W_pos"]
    for s in suffixes:
        read = np.array([norm(row, "ln1", s) for row in x])
        x = x + w.get(f"b_O{s}", 0)
        for head in range(task.n_heads):
            own = slice(head * task.d_head, (head + 1) * task.d_head)
            q, k, v = (
                read @ w[f"W_{kind}{s}"][head] + w.get(f"b_{kind}{s}", np.zeros(99))[own]
                for kind in "QKV"
            )
            for at in range(3):
                pattern = softmax(k[: at + 1] @ q[at] / task.d_head**0.5)
                x[at] += pattern @ v[: at + 1] @ w[f"W_O{s}"][head]
        summed = np.array([norm(row, "ln2", s) for row in x]) @ w[f"W_in{s}"] + w.get(f"b_in{s}", 0)
        x = x + act[task.activation](summed) @ w[f"W_out{s}"] + w.get(f"b_out{s}", 0)
    return norm(x[2], "ln_final") @ w.get("W_U", W_E[:n].T) + w.get("b_U", 0)


@pytest.mark.parametrize("name", ARCHITECTURES | FURTHER)
def test_the_plain_model_and_every_fast_path_agree(name):
    task, params, data = network(name)
    group, (a, b) = task.group, np.divmod(np.arange(36), 6)
    expected = np.array([float64_logits(task, params, *pair) for pair in zip(a, b, strict=True)])
    seen_b = group.inverse[b] if task.operation == "quotient" else b
    answers, mask = group.table[a, seen_b], data["train_mask"].ravel()

    @jax.jit
    def all_paths(params):
        view, full = view_of(task, params), GroupTask(**vars(task) | {"batch_size": "full"})

        def plain_loss(params):
            return -jax.nn.log_softmax(task.logits(params, a, b))[np.arange(36), answers][
                mask
            ].mean()

        return {
            "cached": task.run_with_cache(params)[0],
            "viewed": view.run(jnp.array(a), jnp.array(seen_b))[1],
            "plain": jax.value_and_grad(plain_loss)(params),
            "fast": jax.value_and_grad(full.loss)(params, data, None, 0),
            "measured": task.measure(params, data),
        }

    with jax.default_matmul_precision("highest"):
        found = all_paths(params)
    assert_trees_close((found["cached"], found["viewed"]), (expected, expected), 1e-5)
    for key, gradient in found["plain"][1].items():  # b_K's is zero but for rounding
        np.testing.assert_allclose(found["fast"][1][key], gradient, atol=1e-5, rtol=1e-4)
    loss = -np.log(softmax(expected, axis=1)[np.arange(36), answers][mask]).mean()
    assert (found["fast"][0], found["measured"]["train_loss"]) == pytest.approx((loss,) * 2, 1e-5)
    centred = expected - expected.mean(1, keepdims=True)
    sign = group.irrep("sign").character[group.table[answers][:, group.inverse]]
    cosine = np.vdot(centred, sign) / np.linalg.norm(centred) / np.linalg.norm(sign)
    assert found["measured"]["similarity[irrep]"][1] == pytest.approx(cosine, abs=1e-5)


@pytest.mark.parametrize("name", ["mlp-tied", "mlp-one-hot-plain"])
def test_the_kernel_follows_the_plain_loss_on_the_same_minibatch(name, cpu_backend):
    task, params, data = network(name)
    try:
        task.load_kernel()
    except NoKernel as error:
        pytest.skip(str(error))
    gradients = [
        jax.jit(jax.grad(loss))(params, data, jax.random.key(5), 0)
        for loss in (task.kernel_loss, task.loss)
    ]
    assert task.fits_kernel and not network("mlp-one-hot")[0].fits_kernel
    assert_trees_close(*gradients, 1e-5)


def test_a_minibatch_is_an_unbiased_sample_of_the_training_pairs():
    task, params, data = network("mlp-tied")
    keys = jax.random.split(jax.random.key(0), 4000)
    losses = jax.jit(jax.vmap(lambda key: task.loss(params, data, key, 0)))(keys)
    whole = task.measure(params, data)["train_loss"]
    assert losses.std() > 0.1 and abs(losses.mean() - whole) < 4 * losses.std() / 4000**0.5


@pytest.mark.parametrize("name", ["deep", "one-hot", "final"])
def test_the_readout_is_what_the_last_neurons_add_behind_a_norm(name):
    task, params, _ = network(name)
    logits, cache = task.run_with_cache(params)
    post = f"blocks.{task.n_layers - 1}.mlp.hook_post"
    hooks = {post: 0.0, "ln_final.hook_scale": cache["ln_final.hook_scale"]}
    view = view_of(task, params)
    a, b = jnp.divmod(jnp.arange(36), 6)
    added = view.run(a, as_seen(task, b))[0] @ view.readout.T
    assert_trees_close(added, logits - task.run_with_hooks(params, hooks=hooks), 1e-4)


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    arms = {name: SMALL | own for name, own in ARCHITECTURES.items()}
    for settings in arms.values():
        whole = vars(GroupTask(**settings)) | {"init": "fresh"}
        for name in unused_in(whole, study_fields("group")):
            settings.pop(name, None)
    out = tmp_path_factory.mktemp("sweep") / "out"
    schedule = {"steps": 40, "measure_every": 20, "snapshots": 2, "lr": 0.01}
    return repuniv_jax.run_sweep(arms=arms, seeds=1, out=out, **schedule)


@pytest.mark.parametrize("name", ARCHITECTURES)
@pytest.mark.thorough
def test_it_trains_is_analysed_and_comes_back_from_its_exports(name, swept, tmp_path):
    run, row = f"{name}_seed0", swept.runs.set_index("arm").loc[name]
    task, params = swept.task(run), swept.params(run)
    losses = swept.metrics.train_loss.sel(run=run)
    assert losses[-1] < losses[0] and not row.diverged
    assert row.fve_logits <= row.fve_equivariant + 1e-6 and np.isfinite(row.restricted_loss)
    reasons = " ".join(swept.summary["statistics"]["arms"][name]["left_out"])
    assert np.isnan(row.test_acc) == ("test measures" in reasons) == (name == "mlp-one-hot")
    assert np.isnan(row.fve_embed_a) == ("embeddings" in reasons) == (name == "one-hot")

    for suffix in (".npz", ".safetensors", ".pt"):
        if suffix == ".pt":
            pytest.importorskip("torch")
        swept.export(run, path := tmp_path / f"net{suffix}")
        back = groups.read_network(path)
        assert_trees_close(back.task.run_with_hooks(back.params), task.run_with_hooks(params), 1e-6)
        assert_trees_close(back.data, swept.data(run))


@pytest.mark.parametrize("name", ["deep", "one-hot"])
@pytest.mark.thorough
def test_the_real_transformer_lens_loads_an_export(name, swept, tmp_path):
    """Opt in by installing transformer_lens<4. Version 4 has no `HookedTransformer`."""
    lens, torch = pytest.importorskip("transformer_lens"), pytest.importorskip("torch")
    run = f"{name}_seed0"
    swept.export(run, tmp_path / "net.pt")
    saved = torch.load(tmp_path / "net.pt")
    model = lens.HookedTransformer(lens.HookedTransformerConfig(**saved["config"], device="cpu"))
    model.load_state_dict(saved["model"])
    logits, cache = model.run_with_cache(torch.tensor([[a, b, 6] for a, b in np.ndindex(6, 6)]))
    ours, our_cache = swept.task(run).run_with_cache(swept.params(run))
    assert_trees_close(ours, logits[:, -1].detach().numpy(), 1e-5)
    assert our_cache.keys() == {hook for hook in cache if not hook.startswith("unembed")}
    for hook, activation in our_cache.items():
        np.testing.assert_allclose(activation, cache[hook], atol=1e-4, err_msg=hook)

    torch.save(model.state_dict(), tmp_path / "theirs.pt")
    back = groups.read_network(tmp_path / "theirs.pt", group="S3")
    assert_trees_close(back.task.run_with_hooks(back.params), ours, 1e-5)


def test_an_exported_mlp_is_a_plain_state_dict(swept, tmp_path):
    torch = pytest.importorskip("torch")
    swept.export("mlp-deep_seed0", tmp_path / "net.pt")
    params = swept.params("mlp-deep_seed0")
    module = torch.nn.ParameterDict({name: torch.zeros(x.shape) for name, x in params.items()})
    module.load_state_dict(torch.load(tmp_path / "net.pt"))
    assert_trees_close({name: x.detach().numpy() for name, x in module.items()}, params)


def test_units_give_division():
    residues, task = np.arange(1, 13), GroupTask(group="U13", operation="quotient")
    assert (residues[task.answers] * residues[None] % 13 == residues[:, None]).all()
    assert sorted(groups.make_group("U12").element_orders) == [1, 2, 2, 2]
    subtraction = GroupTask(group="C7", operation="quotient").answers
    assert (subtraction == np.subtract.outer(range(7), range(7)) % 7).all()


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"boost": 2}, "needs boost_irrep=, which is one of sign, standard"),
        ({"boost_irrep": "sing"}, "no irrep 'sing'.*sign"),
        (T | {"embedding": "one_hot", "d_model": 6}, "d_model=7 or more"),
        ({"group": "U2"}, "trivial group"),
        ({"group": "U999999937"}, "limit is 5,040"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, advice):
    with pytest.raises(InputError, match=advice):
        GroupTask(**SMALL | settings)
