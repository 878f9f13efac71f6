"""What the folders of earlier releases lack, and how we trained differently then."""

from collections.abc import Collection, Mapping
from typing import Any

from repuniv_jax._core.splits import SEEN_MASK, Mask, trained_on

REVISION = 4
"""Of how runs are trained. A folder keeps the one that began it."""

FROZEN_SINCE = 4
"""Before it, a weight that got no gradient still decayed. Older folders go on like that."""

DEFAULTS_SINCE = 4
FORMER_DEFAULTS = {"lr": 0.03, "weight_decay": 1.0, "fork_noise": 0.0}
"""What these were before that revision, where we now choose otherwise."""


def changes_since(revision: int, settings: Mapping[str, Any]) -> list[str]:
    """What we have changed, since a folder's `revision`, in how a run with these settings trains.

    A change to an update or a model raises `REVISION`, and gets a line here.
    """
    changes = {
        "Muon's update": revision < 2 and settings["optimizer"] == "muon",
        "how products are rounded": revision < 3 and settings["precision"] != "float32",
    }
    return [change for change, applies in changes.items() if applies]


def revision_of(config: Mapping[str, Any]) -> int:
    """Releases before the third did not record one. The first had no `init_noise`."""
    if "revision" in config:
        return int(config["revision"])
    if "init_noise" in config:
        return 2
    return 1


def config_to_write(
    config: Mapping[str, Any], saved: Mapping[str, Any] | None, later_settings: Collection[str]
) -> dict[str, Any]:
    """A saved config.yaml gains no line that it lacks, so it stays as it is if it says the same."""
    if not saved:
        return {**config, "revision": REVISION}
    said = {name: x for name, x in config.items() if name in saved or name not in later_settings}
    if "revision" in saved:
        said["revision"] = saved["revision"]
    return said


def lacks_seen_mask(settings: Mapping[str, Any], data: Mapping[str, Any]) -> bool:
    """The second release did not note what a run's starting weights had been trained on."""
    return settings.get("init", "fresh") != "fresh" and SEEN_MASK not in data


def was_tested_on(seen: Mask, data: Mapping[str, Any]) -> bool:
    """Whether a run was tested on what its start had `seen`, as without a `seen_mask` it is."""
    return bool((seen & ~trained_on(data)).any())
