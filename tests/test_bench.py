"""The benchmark's contenders must compute the same step. Their speed is not tested."""

import pytest

from bench import contenders
from bench.training import WORKLOADS, check_same_step

SMALL = {
    "mlp": {"group": "S3"},
    "transformer": {"group": "S3"},
    "subleq": {"n_layers": 2, "batch_size": 16},
}


@pytest.mark.parametrize("name", WORKLOADS)
def test_peers_take_our_step_and_a_wrong_one_is_caught(name, monkeypatch):
    torch = pytest.importorskip("torch")
    from bench.pytorch_peers import peers

    monkeypatch.setattr(torch, "compile", lambda function: function)
    workload = WORKLOADS[name]._replace(settings=WORKLOADS[name].settings | SMALL[name])
    origin = contenders.origin_of(workload)
    field = [contenders.ours(workload, 1), *peers(name, origin)]
    check_same_step(
        field + [contenders.plain_vmap(origin, 2) for _ in range(name != "subleq")], origin
    )

    field[-1].advance(1)
    with pytest.raises(SystemExit, match="another step"):
        check_same_step(field, origin)
