import json

import numpy as np
import pytest
from support import assert_trees_close

from repuniv_jax import InputError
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


@pytest.mark.parametrize("name", ["bias", "b_in", "W_in2", "W_pos", "scale"])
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


@pytest.mark.parametrize(
    ("split", "reason"),
    [
        ({}, "lacks train_mask, and only networks with a known split"),
        ({"train_mask": np.ones((3, 3))}, "train_mask marks every pair"),
        ({"train_mask": np.zeros((3, 3))}, "train_mask marks no pair"),
    ],
)
def test_a_missing_split_is_the_reason_given(split, reason, tmp_path):
    np.savez(path := tmp_path / "net.npz", **MLP, table=SPLIT["table"], **split)
    with pytest.raises(InputError, match=reason):
        read_network(path)


@pytest.mark.parametrize(
    ("key", "array"),
    [
        ("blocks.1.mlp.W_in", np.ones((6, 5))),
        ("head.W_U", np.ones((6, 3))),
        ("W_U", np.ones((6, 3))),
        ("ln_final.w", np.ones(6)),
        ("blocks.0.mlp.b_in", np.ones(5)),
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
    with pytest.raises(InputError, match="train_indices"):
        read_network(run_folder(TRANSFORMER, lambda state: {key: state, "train_indices": [0, 4]}))


def test_the_config_is_heeded(run_folder):
    assert read_network(run_folder(TRANSFORMER, act_fn="gelu")).task.activation == "gelu"
    with pytest.raises(InputError, match="frac_train=1 leaves"):
        read_network(run_folder(TRANSFORMER, frac_train=1))


def test_weights_alone_are_told_what_they_lack(run_folder):
    with pytest.raises(InputError, match="PyTorch file, which names neither its group"):
        read_network(run_folder(TRANSFORMER) / "model.pt")


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("model.pt", lambda path: read_network(path.parent)),
        ("cfg.json", lambda path: read_network(path.parent)),
        ("net.npz", read_network),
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
    ("name", "reason"),
    [
        ("two_layers", "holds blocks.1.attn.W_Q, .*blocks.1.mlp.W_out,"),
        ("layer_norm", "holds ln_final.w, ln_final.b,"),
        ("bias_named_b", "holds b,"),
        ("extra_arrays.npz", "holds bias, W_in2,"),
        ("bias_b_in", "holds blocks.0.mlp.b_in,"),
        ("bare.pt", "PyTorch file"),
        ("no_split.npz", "lacks train_mask"),
        ("whole_table.npz", "every pair"),
        ("lfs_pointer", "git lfs pull"),
    ],
)
def test_the_reference_networks_are_refused_for_their_reason(name, reason, reference):
    pytest.importorskip("torch")
    with pytest.raises(InputError, match=reason):
        read_network(reference / "inputs" / name)
