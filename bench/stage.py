"""What each stage of `bench.accelerator` is given, and how it answers."""

import json
from pathlib import Path
from typing import Any, NamedTuple

RESULT = "result: "
"""How a stage marks a line of its output as a result, in JSON."""

_SMALL_GROUP = {"group": "S3", "d_embed": 8, "d_hidden": 12, "train_frac": 0.7, "seeds": 2}


class Setup(NamedTuple):
    small: bool
    scratch: Path
    out: Path

    @property
    def group(self) -> dict[str, Any]:
        return _SMALL_GROUP if self.small else {"seeds": 50}

    @property
    def seconds_to_time(self) -> float:
        return 0.05 if self.small else 1.0


def report(**found: Any) -> None:
    print(RESULT + json.dumps(found), flush=True)
