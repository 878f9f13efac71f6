"""Initial weights for a Flax model: the same numbers as its own `init` draws, compiled sooner.

Flax derives a key and draws from it for each array apart. A compiler then meets the random number
generator twice for every array, which takes it longer than the whole training step.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, PRNGKeyArray

from repuniv_jax._core.task import Params

Path = tuple[str, ...]


def normal_weight(module: nn.Module, name: str, shape: tuple[int, ...], std: float) -> Any:
    """Declare a module's weight, which starts out normally distributed."""
    module.sow("stds", name, std)
    return module.param(name, nn.initializers.normal(std), shape)


def draw_weights(model: nn.Module, key: PRNGKeyArray, *inputs: Array) -> Params:
    """`model.init(key, *inputs)["params"]`, with one draw for all weights of a shape and scale.

    The model declares its weights by `normal_weight`. Only the shapes of `inputs` matter.
    """
    declared = model.init(key, *inputs, mutable=["params", "stds"])
    params, stds = flatten_dict(declared["params"]), flatten_dict(declared["stds"])
    alike = defaultdict(list)
    for path, (std,) in stds.items():
        alike[params[path].shape, std].append(path)

    salts = dict(_salts(declared["params"]))
    in_order = np.array([salts[path] for paths in alike.values() for path in paths], np.uint32)
    keys, used = jax.vmap(jax.random.fold_in, (None, 0))(key, in_order), 0
    for (shape, std), paths in alike.items():
        draw = jax.vmap(nn.initializers.normal(std), (0, None))
        params.update(zip(paths, draw(keys[used : used + len(paths)], shape), strict=True))
        used += len(paths)
    return unflatten_dict(params)


def _salts(params: Any, module: Path = ()) -> Iterator[tuple[Path, int]]:
    """What Flax folds into the key for each array: a hash of its module and its place there."""
    arrays = [name for name, value in params.items() if not isinstance(value, dict)]
    for place, name in enumerate(arrays, start=1):
        digest = hashlib.sha1("".join(module).encode() + bytes([place])).digest()
        yield (*module, name), int.from_bytes(digest[:4])
    for name in params.keys() - arrays:
        yield from _salts(params[name], (*module, name))
