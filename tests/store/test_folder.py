"""Users' names stay names in a folder."""

import numpy as np
import pytest
from support import TINY_GROUP

from repuniv_jax import groups, run_sweep
from repuniv_jax._config.sweep_config import configure, from_source
from repuniv_jax._core.weight_files import read_tree, write_tree
from repuniv_jax._store.folder import Folder

NAMES = ["", ".", "..", "../up", "index.json", "群" * 30, "群" * 30 + "b", "x" * 255, "x" * 256]


def test_every_run_gets_a_folder_of_its_own_among_the_networks(tmp_path):
    folder = Folder(tmp_path)
    folder.describe({}, [], {}, {})
    for number, name in enumerate(NAMES):
        write_tree(folder.weights_file(name, 0), {"number": number})
    for number, name in enumerate(NAMES):
        assert folder.weights_file(name, 0).resolve().parents[1] == folder.networks
        assert read_tree(folder.weights_file(name, 0)) == {"number": number}


def save_table(path, group):
    np.savetxt(path, groups.make_group(group).table, "%d", ",")
    return path


def test_config_yaml_reruns_a_grid_of_tables_under_their_own_names(tmp_path):
    tables = [save_table(tmp_path / "C3:C2.csv", "S3"), save_table(tmp_path / "C3_C2.csv", "C6")]
    settings = TINY_GROUP | {"group": tables, "seeds": 1, "steps": 0}
    how = {"analysis": False, "devices": 1, "out": tmp_path / "out"}
    first = run_sweep(**settings, **how)
    again = run_sweep(first.folder / "config.yaml", **how)
    assert list(again.runs.group) == list(first.runs.group) == ["C3:C2", "C3_C2"]


@pytest.mark.parametrize("held", ["C6", "S5"])
def test_a_file_is_not_taken_for_the_group_that_it_is_named_after(held, tmp_path):
    config = configure("paper", {"group": save_table(tmp_path / "S5.csv", held)})
    assert from_source(config) == ["group S5 from a file (paper: S5)"]
