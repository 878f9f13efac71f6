"""The benchmark's contenders must compute the same step. Their speed is not tested."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import finish, python

from bench import census, contenders
from bench.product_part import product_part
from bench.training import WORKLOADS, check_same_step
from repuniv_jax.groups import GroupTask, irrep_matrices

ROOT = Path(__file__).parents[1]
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


@pytest.mark.parametrize(("last", "status"), [("tuned", 0), ("check", 1)])
def test_running_out_of_time_loses_nothing_else_and_fails_only_a_check(last, status, tmp_path):
    arguments = ["small=true", f"stages=sweep,{last}", "seconds=1", f"out={tmp_path}"]
    with python("-m", "bench.accelerator", *arguments, cwd=ROOT) as process:
        finish(process, status)
    results = json.loads((tmp_path / "accelerator.json").read_text())
    assert [(x["stage"], x["status"]) for x in results] == [
        ("sweep", "out of time"),
        (last, "out of time"),
    ]


def test_the_census_counts_kernels_bytes_and_waits():
    text = """
%inner (p: f32[10]) -> f32[10] {
  %p = f32[10]{0} parameter(0)
  %twice = (f32[10]{0}, pred[4]{0}) fusion(%p, %p), kind=kLoop
  %own = f32[1]{0} custom-call(), custom_call_target="__gpu$xla.gpu.ptx"
  ROOT %moved = f32[10]{0} copy(%p)
}
%outer (q: f32[10]) -> f32[10] {
  %q = f32[10]{0} parameter(0)
  %run = f32[10]{0} while(%q), body=%inner, metadata={op_name="a/burst/while"}, known_trip_count
  ROOT %branch = f32[10]{0} conditional(%run)
}
ENTRY %main (r: f32[10]) -> f32[10] {
  ROOT %all = f32[10]{0} while(%r), body=%outer
}"""
    assert census.loops(text) == [
        census.Loop(3, 1, 124 + 4 + 80, has_fixed_length=True, makes_host_wait=False, is_step=True),
        census.Loop(0, 0, 0, has_fixed_length=False, makes_host_wait=True, is_step=False),
    ]


def test_the_product_part_tells_characters_from_a_skewed_read_out():
    task = GroupTask(group="S3", model="logits")
    rho, table = irrep_matrices(task.group, "standard"), task.group.table
    for skew, characters in ((np.eye(2), 1), (np.diag([1.0, 0]), 0.5)):
        logits = np.einsum("abij,jk,cik->abc", rho[table], skew, rho)
        found = product_part(task, {"logits": logits})
        assert (found["share_of_logits"], found["within_irreps"]) == pytest.approx((1, 1))
        assert found["characters"] == pytest.approx(characters)
