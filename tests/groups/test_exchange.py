import json

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import safetensors.flax
from support import assert_trees_close, run

from repuniv_jax import InputError, groups, run_analysis
from repuniv_jax.groups import make_group, read_network

POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"
CONFIG = {"group": "CyclicGroup", "group_parameter": 3, "seed": 0, "frac_train": 0.5}


def drawn(shapes):
    rng = np.random.default_rng(0)
    return {name: rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}


MLP = drawn({"W_a": (3, 2), "W_b": (3, 2), "W_in": (4, 5), "W_U": (5, 3)})
SPLIT = {"table": make_group("C3").table, "train_mask": np.eye(3, dtype=bool)}
TRANSFORMER = drawn(
    {
        "embed.W_E": (4, 6),
        "pos_embed.W_pos": (3, 6),
        **{f"blocks.0.attn.W_{kind}": (2, 6, 3) for kind in "QKV"},
        "blocks.0.attn.W_O": (2, 3, 6),
        "blocks.0.mlp.W_in": (6, 5),
        "blocks.0.mlp.W_out": (5, 6),
        "unembed.W_U": (6, 3),
    }
)
WEIGHTS = {key.split(".")[-1]: x for key, x in TRANSFORMER.items()}


@pytest.fixture
def run_folder(tmp_path):
    torch = pytest.importorskip("torch")

    def write(arrays, wrap=lambda state: state, **config):
        (tmp_path / "cfg.json").write_text(json.dumps(CONFIG | config))
        torch.save(wrap({key: torch.tensor(x) for key, x in arrays.items()}), tmp_path / "model.pt")
        return tmp_path

    return write


@pytest.mark.parametrize("name", ["bias", "b_out", "W_in2", "W_out", "scale"])
def test_an_array_that_would_go_unused_is_named(name, tmp_path):
    np.savez(path := tmp_path / "net.npz", **MLP, **SPLIT, **{name: np.ones(5)})
    with pytest.raises(InputError, match=f"holds {name}, which would go unused"):
        read_network(path)


def test_a_bias_of_zeros_changes_nothing_but_a_gain_of_zeros_does(tmp_path):
    np.savez(path := tmp_path / "net.npz", **MLP, **SPLIT, b_in=np.zeros(5), bias=np.zeros(3))
    assert_trees_close(read_network(path).params, MLP)
    np.savez(path, **MLP, **SPLIT, gain=np.zeros(5))
    with pytest.raises(InputError, match="gain"):
        read_network(path)


def test_logits_alone_or_with_neurons_give_what_the_weights_do(tmp_path):
    np.savez(tmp_path / "weights.npz", **MLP, **SPLIT)
    task, params, _ = read_network(tmp_path / "weights.npz")
    logits, cache = task.run_with_cache(params)
    outputs = {"logits": logits.reshape(3, 3, 3), "table": SPLIT["table"]}
    np.savez(tmp_path / "logits.npz", **outputs)
    neurons = cache["blocks.0.mlp.hook_post"].reshape(3, 3, 5)
    np.savez(tmp_path / "neurons.npz", **outputs | SPLIT, neurons=neurons)
    paths = [tmp_path / f"{name}.npz" for name in ("weights", "neurons", "logits")]
    results = run_analysis(*paths, out=tmp_path / "out", verbose=False)
    whole, with_neurons, bare = (row for _, row in results.runs.iterrows())
    for name in ("fve_logits", "fve_equivariant", "distance_irrelevance"):
        assert (bare[name], with_neurons[name]) == pytest.approx((whole[name],) * 2, abs=1e-6)
    for name in ("test_loss", "dead_neurons", "fve_hidden"):
        assert with_neurons[name] == pytest.approx(whole[name], abs=1e-5) and np.isnan(bare[name])
    assert np.isnan([with_neurons.fve_unembed, with_neurons.restricted_loss, bare.train_acc]).all()
    assert bare.all_loss == pytest.approx((whole.train_loss + 2 * whole.test_loss) / 3, 1e-5)
    assert not results.runs.diverged.any()
    assert "only the logits are known" in (results.folder / "report.html").read_text()
    with pytest.raises(InputError, match="needs neurons"):
        groups.neuron_clusters(results.task("logits"), results.params("logits"))


def test_a_table_of_differences_is_read_as_a_quotient(tmp_path):
    differences = np.subtract.outer(range(5), range(5)) % 5
    np.savez(path := tmp_path / "net.npz", table=differences, logits=np.eye(5)[differences])
    task, params, data = read_network(path)
    assert task.operation == "quotient" and task.measure(params, data)["all_acc"] == 1


@pytest.mark.parametrize(
    ("key", "array"),
    [
        ("blocks.1.mlp.W_out", np.ones((5, 6))),
        ("head.W_U", np.ones((6, 3))),
        ("W_U", np.ones((6, 3))),
        ("blocks.0.mlp.ln.w", np.ones(5)),
        ("blocks.0.mlp.b_gate", np.ones(5)),
        ("blocks.0.attn.mask", np.eye(3)),
        ("x_embed", np.ones((4, 6))),
        ("train_mask", np.ones((3, 3))),
    ],
)
def test_a_state_dict_loses_nothing(key, array, run_folder):
    with pytest.raises(InputError, match=key):
        read_network(run_folder(TRANSFORMER | {key: array}))


def test_what_only_repeats_our_transformer_is_accepted(run_folder):
    repeats = {
        "x_embed": WEIGHTS["W_E"],
        "blocks.0.attn.mask": np.tri(3, dtype=bool),
        "blocks.0.attn.IGNORE": np.array(-1e5),
        "unembed.b_U": np.zeros(3),
    }
    assert_trees_close(read_network(run_folder(repeats | TRANSFORMER)).params, WEIGHTS)


@pytest.mark.parametrize("key", ["model", "state_dict", "model_state_dict"])
def test_a_checkpoint_gives_its_weights(key, run_folder):
    folder = run_folder(TRANSFORMER, lambda state: {key: state, "epoch": 3, "optimizer": {}})
    assert_trees_close(read_network(folder).params, WEIGHTS)


def test_the_config_is_heeded(run_folder):
    assert read_network(run_folder(TRANSFORMER, act_fn="gelu")).task.activation == "gelu"
    assert read_network(run_folder(TRANSFORMER, frac_train=1)).data["train_mask"].all()
    with pytest.raises(InputError, match="frac_train=40 is no share"):
        read_network(run_folder(TRANSFORMER, frac_train=40))

    def configured(**config):
        folder = run_folder(TRANSFORMER, lambda state: {"model": state, "config": config})
        return read_network(folder / "model.pt", group="C3")

    task, params, _ = configured(act_fn="gelu", normalization_type="LNPre", lr=0.1)
    assert (task.activation, task.norm) == ("gelu", "layer") and (params["ln2_w"] == 1).all()
    second = {k.replace(".0.", ".1."): x for k, x in TRANSFORMER.items() if ".0." in k}
    with pytest.raises(InputError, match="attention_dir=bidirectional"):
        read_network(run_folder(TRANSFORMER | second, attention_dir="bidirectional"))


def test_weights_alone_are_told_what_they_lack(run_folder):
    with pytest.raises(InputError, match="Name that, as in group="):
        read_network(file := run_folder(TRANSFORMER) / "model.pt")
    with pytest.raises(
        InputError, match=r"embed.W_E is float32 of shape \(4, 6\).* C4, of order 4"
    ):
        read_network(file, group="C4")


def test_an_npz_under_a_pytorch_name_is_still_read(tmp_path):
    with (path := tmp_path / "net.pt").open("wb") as file:
        np.savez(file, **MLP, **SPLIT)
    assert_trees_close(read_network(path).params, MLP)


def test_half_precision_safetensors_are_read(tmp_path):
    rounded = {key: jnp.asarray(x, jnp.bfloat16) for key, x in TRANSFORMER.items()}
    safetensors.flax.save_file(rounded, path := tmp_path / "net.safetensors")
    assert_trees_close(read_network(path, group="C3").params, WEIGHTS, 2**-8)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match="damaged"):
        read_network(path, group="C3")


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("model.pt", lambda path: read_network(path.parent)),
        ("cfg.json", lambda path: read_network(path.parent)),
        ("net.npz", read_network),
        ("net.safetensors", read_network),
        ("table.npy", make_group),
        ("table.csv", make_group),
    ],
)
def test_a_git_lfs_pointer_is_recognised(name, read, tmp_path):
    (tmp_path / "cfg.json").write_text(json.dumps(CONFIG))
    (path := tmp_path / name).write_text(POINTER)
    with pytest.raises(InputError, match=f"{name} is a Git LFS pointer. Run `git lfs pull`"):
        read(path)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("two_layers", {"n_layers": 2}),
        ("layer_norm", {"norm": "final"}),
        ("bias_named_b", {"model": "mlp", "bias": True}),
        ("bias_b_in", {"model": "transformer", "bias": True}),
        ("wrapped", {"n_layers": 1, "bias": False, "train_frac": 0.6}),
        ("bare.pt", {"train_frac": 1}),
        ("no_split.npz", {"train_frac": 1}),
        ("whole_table.npz", {"train_frac": 1}),
    ],
)
def test_the_reference_inputs_are_read_whole(name, settings, reference):
    pytest.importorskip("torch")
    task = read_network(reference / "inputs" / name, group="C5").task
    assert {name: getattr(task, name) for name in settings} == settings


def test_networks_from_other_papers_give_their_published_figures(reference):
    pytest.importorskip("torch")
    folder = reference / "elsewhere"
    for model, expected in (("A", (0.171736, 0.9948)), ("B", (0.848260, 0.9832))):
        task, params, _ = read_network(folder / f"pizza_{model}_logits.npz")
        assert groups.distance_irrelevance(task, params) == pytest.approx(expected[0], abs=1e-5)
        assert groups.fve_equivariant(task, params) == pytest.approx(expected[1], abs=1e-4)

    file, mask = folder / "wd_10-1_mod_addition_loss_curve.pth", folder / "wd_10-1_train_mask.npy"
    task, params, data = read_network(file, group="C113", train_mask=mask)
    losses = jax.jit(task.measure)(params, data)
    assert (losses["train_loss"], losses["test_loss"]) == pytest.approx((9.2e-9, 4.99e-7), rel=0.02)
    shares = jax.jit(lambda params: groups.irrep_shares(task, params)["embed_a"])(params)
    strongest = pd.Series(shares, task.group.irrep_names).nlargest(5)
    assert list(strongest.index) == [f"freq_{k}" for k in (23, 6, 37, 41, 39)]
    assert strongest.sum() == pytest.approx(0.830, abs=1e-3)


def test_a_pizza_and_a_clock_are_not_said_to_do_it_the_same_way(reference, tmp_path, capsys):
    run_analysis(*(reference / f"elsewhere/pizza_{x}_logits.npz" for x in "AB"), out=tmp_path)
    said = " ".join(capsys.readouterr().out.split())
    assert "do not all do it the same way" in said and "0.17 for 1 of them, and about 0.85" in said


def test_the_command_passes_its_options_to_the_reader(tmp_path):
    np.savez(file := tmp_path / "net.npz", **MLP)
    np.save(mask := tmp_path / "mask.npy", np.eye(4))
    arguments = "analyze", file, f"out={tmp_path / 'out'}"
    assert "3 x 3 array" in run(*arguments, "group=C3", f"train_mask={mask}", status=2)
    assert "group" in run(*arguments, "gruop=C3", status=2)
