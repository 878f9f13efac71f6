"""Checkpoints as people save them give the network that was saved, or a refusal."""

import argparse
import collections
import enum
import json
import pathlib
import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file
from scipy.special import erf, softmax

from repuniv_jax import InputError, groups
from repuniv_jax.groups import read_network

torch = pytest.importorskip("torch")

SHAPES = {"embed.W_E": (4, 6), "pos_embed.W_pos": (3, 6), "unembed.W_U": (6, 3)}
SHAPES |= {f"blocks.0.attn.W_{kind}": (2, 6, 3) for kind in "QKV"}
SHAPES |= {"blocks.0.attn.W_O": (2, 3, 6), "blocks.0.attn.b_Q": (2, 3)}
SHAPES |= {"blocks.0.mlp.W_in": (6, 5), "blocks.0.mlp.W_out": (5, 6)}
_RANDOM = np.random.default_rng(0)
STATE = {k: torch.tensor(_RANDOM.normal(size=x), dtype=torch.float32) for k, x in SHAPES.items()}
GELU = {"activation": lambda x: x * (1 + erf(x / 2**0.5)) / 2}


class Activation(enum.Enum):
    GELU = "gelu"


class Touching:
    """Unpickling it would create a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return shutil.copyfile, (__file__, str(self.path))


def float64_logits(activation=lambda x: np.maximum(x, 0), divisor=3**0.5):
    w = {name.rpartition(".")[2]: x.double().numpy() for name, x in STATE.items()}
    logits = []
    for a, b in np.ndindex(3, 3):
        x = w["W_E"][[a, b, 3]] + w["W_pos"]
        last = x[2].copy()
        for q, k, v, o, bias in zip(
            *(w[n] for n in ("W_Q", "W_K", "W_V", "W_O", "b_Q")), strict=True
        ):
            last += softmax(x @ k @ (x[2] @ q + bias) / divisor) @ x @ v @ o
        logits.append((last + activation(last @ w["W_in"]) @ w["W_out"]) @ w["W_U"])
    return logits


def read(saved, folder, group="C3"):
    torch.save(saved, folder / "net.pt")
    return read_network(folder / "net.pt", group=group)


def with_config(**config):
    return {"model": STATE, "config": config}


BOOKKEEPING = {
    "seed": 3,
    "best": np.float64(0.5),
    "metrics": {"acc": np.arange(3.0), "norm": 2.5},
    "checkpoints": [STATE, STATE],
    "ema": STATE,
    "log": collections.defaultdict(list, losses=[0.1]),
    "where": pathlib.PurePosixPath("runs/a"),
    "optimizer": {"state": {0: {"exp_avg": torch.ones(2, 2)}}, "eps": 1e-8},
    "rng_state": torch.zeros(4, dtype=torch.uint8),
}
FORMS = {
    "act_type": (with_config(act_type="GeLU"), GELU),
    "nested": ({"model": STATE, "cfg": {"model": {"act_fn": "gelu"}}}, GELU),
    "beside": ({"model": STATE, "act_fn": "gelu"}, GELU),
    "an object": ({"model": STATE, "args": argparse.Namespace(act_fn="gelu", lr=0.1)}, GELU),
    "an enum": (with_config(activation=Activation.GELU), GELU),
    "a module": (with_config(act=torch.nn.GELU()), GELU),
    "attn_scale": (with_config(attn_scale=np.float32(0.5)), {"divisor": 0.5}),
    "no scale": (with_config(use_attn_scale=False, attn_scale=-1.0), {"divisor": 1}),
    "bidirectional": (with_config(attention_dir="bidirectional", eps=1e-8), {}),
    "bookkeeping": ({"model": STATE, **BOOKKEEPING}, {}),
    "another key": ({"net": STATE, "epoch": 3}, {}),
    "flat": (STATE | {"epoch": 3, "act_fn": "gelu"}, GELU),
    "lightning": (
        {
            "state_dict": {f"model.{name}": x for name, x in STATE.items()},
            "hyper_parameters": {"act_fn": "gelu"},
            "pytorch-lightning_version": "2.1",
            "callbacks": {"best": {"score": torch.tensor(1.0)}},
        },
        GELU,
    ),
}


@pytest.mark.parametrize(("saved", "forward"), FORMS.values(), ids=FORMS)
def test_it_is_the_network_that_was_saved(saved, forward, tmp_path):
    task, params, _ = read(saved, tmp_path)
    np.testing.assert_allclose(task.run_with_hooks(params), float64_logits(**forward), atol=2e-3)


def test_a_config_beside_the_file_counts(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model": {"act_fn": "gelu"}}))
    assert read(STATE, tmp_path).task.activation == "gelu"
    np.savez(file := tmp_path / "net.npz", **read(STATE, tmp_path).params)
    assert read_network(file, group="C3").task.activation == "gelu"
    with pytest.raises(InputError, match="activation=relu, but is also said to have"):
        read(with_config(act_fn="relu"), tmp_path)
    (tmp_path / "config.json").write_text("{")
    with pytest.raises(InputError, match=r"config\.json is no JSON"):
        read(STATE, tmp_path)


def test_the_operation_is_read_for_the_group_that_has_it(tmp_path):
    assert read(with_config(fn_name="subtract"), tmp_path).task.operation == "quotient"
    with pytest.raises(InputError, match="fn_name=multiply"):
        read(with_config(fn_name="multiply"), tmp_path)


@pytest.mark.parametrize(
    "config",
    [
        {"act_fn": "silu"},
        {"act_fn": "gelu_new"},
        {"fn_name": "x2xyy2"},
        {"positional_embedding_type": "rotary"},
        {"use_ln": True},
        {"attn_scale": "auto"},
        {"eps": 0.1, "normalization_type": "LNPre"},
    ],
)
def test_what_our_forward_pass_lacks_is_refused_by_name(config, tmp_path):
    with pytest.raises(
        InputError, match="its config has {}={}".format(*next(iter(config.items())))
    ):
        read(with_config(**config), tmp_path)


@pytest.mark.parametrize(
    "indices", [torch.tensor([1, 5]), [1, 5], np.array([[0, 1, 3], [1, 2, 3]])], ids=type
)
def test_the_split_comes_from_train_indices(indices, tmp_path):
    saved = {"model": STATE, "train_indices": indices, "test_indices": torch.tensor([0, 2])}
    assert np.argwhere(read(saved, tmp_path).data["train_mask"]).tolist() == [[0, 1], [1, 2]]


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ({"model": STATE, "train_indices": [1, 9]}, r"as a \* 3 \+ b"),
        ({"model": STATE, "head": {"weight": torch.ones(3, 3)}}, "holds head weight"),
        ({"first": STATE, "last": STATE}, "under both first and last"),
        (torch.nn.Linear(3, 3).state_dict(), r"layout is unknown.*groups\.record"),
        (torch.nn.Linear(3, 3), "holds a whole model"),
    ],
    ids=range(5),
)
def test_a_doubtful_file_is_refused(saved, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read(saved, tmp_path)


def test_no_code_in_a_file_is_run(tmp_path):
    assert read({"model": STATE, "extra": Touching(tmp_path / "touched")}, tmp_path)
    assert not (tmp_path / "touched").exists()


def test_the_reference_checkpoints(reference):
    rights = sorted((reference / "checkpoints/made").glob("*.right.npz"))
    assert len(rights) == 9
    for right in [np.load(path) for path in rights if "torch_nn" not in path.name]:
        task, params, _ = read_network(rights[0].parent / str(right["network"]), group="C5")
        np.testing.assert_allclose(task.run_with_hooks(params), right["logits"], atol=1e-3)
        assert task.operation == right["operation"]


def test_an_activation_that_no_config_names_is_the_one_that_fits_or_is_asked_for(tmp_path):
    def read(weights, name="net.safetensors"):
        save_file({k: np.ascontiguousarray(x) for k, x in weights.items()}, tmp_path / name)
        return groups.read_network(tmp_path / name, group="S3").task.activation

    task, squaring = groups.matrix_product_network("S3")
    assert task.activation == read(squaring) == "square"
    _, table = groups.lookup_network("S3")  # which gives the same answers with GELU
    with pytest.raises(InputError, match="activation=relu or activation=gelu"):
        read(table)
    untrained = {name: np.zeros_like(x) for name, x in table.items()}
    assert read(untrained) == "relu"
    (tmp_path / "hparams.yaml").write_text("mlp_nonlin: GELU")
    with pytest.raises(InputError, match="activation=gelu"):
        read(untrained)
