"""Who takes which GPU. There are none here, so the driver's answers are made up."""

import pytest

from repuniv_jax import InputError
from repuniv_jax._engine import hosts

HOST, OTHER_HOST = ["A", "B", "C", "D"], ["E", "F", "G", "H"]


@pytest.mark.parametrize(
    ("seen", "devices", "shares"),
    [
        ([HOST, OTHER_HOST], "auto", [[0, 1, 2, 3], [0, 1, 2, 3]]),
        ([HOST, OTHER_HOST, HOST, OTHER_HOST], "auto", [[0, 1], [0, 1], [2, 3], [2, 3]]),
        ([HOST] * 4, "auto", [[0], [1], [2], [3]]),
        ([["A"], ["B"]], "auto", [[0], [0]]),
        ([HOST, ["E", "F"]], 2, [[0, 1], [0, 1]]),
        ([[], []], "auto", [[], []]),
    ],
    ids=["one a host", "two a host", "one a GPU", "bound by Slurm", "unequal", "no GPUs"],
)
def test_processes_split_the_gpus_that_they_share(seen, devices, shares):
    assert [hosts._share_of_gpus(seen, x, devices) for x in range(len(seen))] == shares


def test_more_processes_than_gpus_are_refused():
    with pytest.raises(InputError, match="2 processes on one host share 1 GPU"):
        hosts._share_of_gpus([["A"], ["A"]], 1, "auto")


@pytest.mark.parametrize(
    ("chosen", "gpus"),
    [
        (None, ["GPU-a", "GPU-b"]),
        ("1", ["GPU-b"]),
        ("GPU-b", ["GPU-b"]),
        ("", []),
        ("-1", []),
        ("1, 0", ["GPU-b", "GPU-a"]),
        ("0,7,1", ["GPU-a"]),
    ],
)
def test_a_process_sees_what_the_driver_and_the_environment_allow(
    chosen, gpus, tmp_path, monkeypatch
):
    (tool := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho GPU-a; echo GPU-b\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", chosen or "")
    if chosen is None:
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.setattr(hosts, "_will_use_cuda", lambda: True)
    assert hosts._visible_gpus() == gpus
