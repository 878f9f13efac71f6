"""`compare`, on networks in JAX and in PyTorch whose mechanisms are known."""

import copy
import json
import types

import jax
import numpy as np
import pytest
from support import text_of

from bench.mechanisms import circuits, judging
from bench.mechanisms.circuits import circuit, mlp, xor
from bench.mechanisms.populations import population
from repuniv_jax import InputError, compare
from repuniv_jax._similarity import probing

torch = pytest.importorskip("torch")
nn = torch.nn

RUNGS = ("function", "inputs", "steps", "features", "parts")
RANDOM = np.random.default_rng(0)
TREE = circuit(4, [xor(0, 1), xor(2, 3)], [xor(0, 1)])
OTHER_TREE = circuit(4, [xor(0, 2), xor(1, 3)], [xor(0, 1)])
X, ANSWERS = population("parity_trees").inputs(jax.random.key(0), 256)


def ported(params):
    layers = []
    for W, b in params:
        linear = nn.Linear(*W.shape)
        linear.load_state_dict({"weight": torch.tensor(W.T), "bias": torch.tensor(b)})
        layers += [linear, nn.ReLU(inplace=True), nn.Dropout()]
    return nn.Sequential(*layers[:-2])


def verdicts(found, pair=0):
    measures = found.summary["pairs"][pair]["measures"]
    return {rung: own["verdict"] for rung, own in measures.items()}


def test_a_network_is_the_same_in_both_libraries_and_another_tree_is_not(tmp_path, capsys):
    module = ported(circuits.permuted(TREE, RANDOM))
    module[2].eval()
    before = copy.deepcopy(module.state_dict())
    networks = {"<jax>": (mlp, TREE), "torch": module, "other": ported(OTHER_TREE)}
    found = compare(networks, X, ANSWERS, out=tmp_path)
    assert verdicts(found) == dict.fromkeys(RUNGS, "the same")
    assert [rung for rung, x in verdicts(found, 1).items() if x == "the same"] == list(RUNGS[:2])
    assert found.similarity("steps").sel(run="<jax>", other_run="other") < 0

    said = "<jax> and torch give the same answers (1.00)"
    assert said in capsys.readouterr().out and said in text_of(tmp_path / "report.html")
    assert json.loads((tmp_path / "summary.json").read_text()) == found.summary
    assert "untrained" not in json.dumps(found.summary)
    assert [x.training for x in module] == [True, True, False, True, True, True, True]
    assert all(torch.equal(x, before[name]) for name, x in module.state_dict().items())
    assert not any(x._forward_hooks for x in module) and module[0].weight.grad is None
    with pytest.raises(InputError, match="holds other results"):
        compare([module, module], X, out=tmp_path)


@pytest.mark.parametrize(("name", "port"), [("nine_and_three", True), ("rescaled", False)])
def test_planted_populations_get_their_answers(name, port):
    built = population(name)
    networks = [ported(own) if port else (built.forward, own) for own in built.networks]
    named = {f"seed{k}": network for k, network in enumerate(networks)}
    found = compare(named, *built.inputs(jax.random.key(0), 256))
    assert judging.judge(judging.by_the_ladder(found.summary), built.truth) == judging.RIGHT


def test_the_interval_over_inputs_covers_and_untrained_networks_give_a_null():
    def linear(params, x):
        return x @ params

    first, second = np.array([1.0, 0.0]), np.array([0.8, 0.6])  # they agree at 0.8
    networks, covered = [(linear, first), (linear, second)], []
    for _ in range(12):
        found = compare(networks, RANDOM.normal(size=(128, 2)))
        mean = found.summary["pairs"][0]["measures"]["function"]["mean"]
        covered.append(mean["low"] < 0.8 < mean["high"] < mean["low"] + 0.35)
    assert sum(covered) >= 10
    untrained = [(linear, first), (linear, first[::-1])]
    found = compare(networks, RANDOM.normal(size=(512, 2)), untrained=untrained)
    function = found.summary["pairs"][0]["measures"]["function"]
    assert function["by_training"] and abs(function["nulls"]["untrained"]["value"]) < 0.15


class Block(nn.Module):
    """Its positions come first, and it returns a tuple."""

    def __init__(self):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(8, 2, 16)

    def forward(self, x, padding):
        return self.layer(x, src_key_padding_mask=padding), None


class LanguageModel(nn.Module):
    def __init__(self, depth):
        super().__init__()
        self.embed, self.head = nn.Embedding(11, 8), nn.Linear(8, 11)
        self.blocks = nn.ModuleList(Block() for _ in range(depth))

    def forward(self, input_ids, attention_mask):
        x = self.embed(input_ids).transpose(0, 1)
        for block in self.blocks:
            x, _ = block(x, attention_mask == 0)
        return types.SimpleNamespace(logits=self.head(x.transpose(0, 1)))


def test_language_models_in_several_passes_with_padding_that_does_not_count(monkeypatch):
    torch.manual_seed(0)
    first = LanguageModel(2)
    other_padding = copy.deepcopy(first)
    nn.init.normal_(other_padding.embed.weight[0].data)
    mask = torch.arange(4) < torch.randint(2, 5, (64, 1))
    x = {"input_ids": torch.randint(1, 11, (64, 4)) * mask, "attention_mask": mask.long()}
    networks = {"first": first, "other padding": other_padding, "shallow": LanguageModel(1)}
    whole = compare(networks, x)
    assert whole.analysis.hook.values.tolist() == ["blocks.0", "blocks.1"]
    for rung in ("function", "parts"):
        alike = whole.similarity(rung).values[0]
        assert alike[1] > 0.999 and alike[2] < 0.5
    monkeypatch.setattr(probing, "_MOST_NUMBERS_AT_ONCE", 2500)
    in_passes = compare(networks, x, layers={"shallow": ["linear1"]})
    assert "blocks.0.layer.linear1" in in_passes.analysis.hook
    for rung in ("function", "inputs"):
        np.testing.assert_allclose(in_passes.similarity(rung), whole.similarity(rung), atol=1e-4)


def test_a_convolutions_neurons_are_its_channels():
    torch.manual_seed(0)
    first = nn.Sequential(nn.Conv2d(1, 6, 3), nn.ReLU(), nn.Conv2d(6, 3, 4), nn.Flatten())
    clone = copy.deepcopy(first)
    for weights, axis in ((clone[0].weight, 0), (clone[0].bias, 0), (clone[2].weight, 1)):
        weights.data = weights.data.flip(axis)
    found = compare([first, clone], torch.randn(64, 1, 6, 6)[..., :2].repeat(1, 1, 1, 3))
    assert found.similarity("parts")[0, 1] > 0.999


@pytest.mark.parametrize(
    ("said", "arguments"),
    [
        ("two networks or more", {"networks": (mlp, TREE)}),
        ("network1 cannot be compared. It is a dict", {"networks": [(mlp, TREE), {}]}),
        ("no submodule 'relu'", {"layers": {"network1": ["relu"]}}),
        ("no layer 'relu'", {"layers": {"network0": ["relu"]}}),
        ("same question", {"networks": [(mlp, TREE), nn.Linear(4, 5)]}),
        ("network0 cannot be compared, with TypeError", {"x": X[:, :3]}),
        ("a row for each input", {"answers": ANSWERS[:9]}),
    ],
)
def test_what_cannot_be_compared_is_refused(said, arguments):
    with pytest.raises(InputError, match=said):
        compare(**{"networks": [(mlp, TREE), ported(TREE)], "x": X} | arguments)
