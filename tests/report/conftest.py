"""Saved sweeps, without their networks, so that testing a report trains nothing.

two_groups: group=D12,Dic6 train_frac=0.7 d_embed=32 d_hidden=64 measure_every=20 seeds=8
    steps=2000
grid: group=C23 train_frac=0.5,0.6,0.7,0.8 weight_decay=0.1,0.3,1,3 d_embed=32 seeds=3
    steps=1500
"""

import tarfile
from pathlib import Path

import pytest

from repuniv_jax import load


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    with tarfile.open(Path(__file__).parent / "saved.tar.xz") as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("saved"), filter="data")
    return folder


@pytest.fixture(scope="session")
def two_groups(saved):
    """All 8 runs on D12 generalise, and 5 of those on Dic6."""
    return load(saved / "two_groups")


@pytest.fixture(scope="session")
def grid(saved):
    return load(saved / "grid")
