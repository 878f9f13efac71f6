"""The JAX contenders, and what every contender offers."""

import dataclasses
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from repuniv_jax._config.sweep_config import configure
from repuniv_jax._engine.kernels import kernel_names
from repuniv_jax._engine.program import step_range
from repuniv_jax._engine.stacks import make_stacks
from repuniv_jax._engine.step import State
from repuniv_jax._engine.trainer import Trainer

OURS, OURS_ON_XLA = "repuniv_jax", "repuniv_jax kernel=xla"


@dataclasses.dataclass
class Contender:
    name: str
    seeds: int
    advance: Callable[[int], Any]  # takes that many steps, and waits for them
    first_params: Callable[[], Any]  # the first seed's current weights
    compile_seconds: float = 0.0
    memory_bytes: int | None = None
    burst: int = 1  # fewer steps than this take as long
    kernel: str = "xla"


class Workload(NamedTuple):
    recipe: str
    settings: dict[str, Any]

    def prepare(self, seeds: int) -> tuple[list, Any]:
        config = configure(self.recipe, self.settings | {"seeds": seeds})
        return make_stacks(config), config.invocation


class Origin(NamedTuple):
    """What a peer needs to take the same steps: seed 0's task and initial state."""

    task: Any
    state: State
    betas: tuple[float, float]


def flat(params: Any) -> np.ndarray:
    return np.concatenate([np.ravel(x) for x in jax.tree.leaves(params)])


def origin_of(workload: Workload) -> Origin:
    (stack,), _ = workload.prepare(1)
    learner = stack.learner
    state = jax.jit(learner.init)(stack.first_start)
    betas = learner.training.beta1, learner.training.beta2
    return Origin(learner.task, learner.unpacked(jax.device_get(state)), betas)


def ours(workload: Workload, seeds: int, name: str = OURS) -> Contender:
    stacks, placement = workload.prepare(seeds)
    started = time.perf_counter()
    trainer = Trainer(stacks, placement)
    seconds, taken = time.perf_counter() - started, 0
    trainer.start()

    def advance(steps: int) -> None:
        nonlocal taken
        trainer.advance([step_range(taken, taken + steps)])
        taken += steps

    def first_params() -> Any:
        return jax.tree.map(lambda x: x[0], trainer.fetch(0, lambda state: state.params))

    memory = trainer.bytes_per_device * trainer.program.mesh.size
    kernel = kernel_names(trainer.program.learners)
    return Contender(name, seeds, advance, first_params, seconds, memory, trainer.burst, kernel)


def plain_vmap(origin: Origin, seeds: int) -> Contender:
    """The Flax model and optax's loss under `jax.vmap`, as one would first write it."""
    task, start = origin.task, origin.state.start
    optimizer = optax.adamw(start.lr, *origin.betas, weight_decay=start.weight_decay)

    def loss(params: Any, examples: jax.Array) -> jax.Array:
        logits = task.logits(params, examples[0], examples[1])
        return optax.softmax_cross_entropy_with_integer_labels(logits, examples[2]).mean()

    def step(params: Any, moments: Any, examples: jax.Array) -> tuple:
        updates, moments = optimizer.update(jax.grad(loss)(params, examples), moments, params)
        return optax.apply_updates(params, updates), moments, examples

    params = origin.state.params
    one = params, optimizer.init(params), origin.state.data["train_examples"]
    stack = jax.tree.map(lambda x: jnp.stack([x] * seeds), one)
    loop = jax.jit(lambda x, n: jax.lax.fori_loop(0, n, lambda _, x: jax.vmap(step)(*x), x))
    started = time.perf_counter()
    with jax.default_matmul_precision("highest"):
        compiled = loop.lower(stack, 1).compile()
    seconds, memory = time.perf_counter() - started, compiled.memory_analysis()

    def advance(steps: int) -> None:
        nonlocal stack
        stack = jax.block_until_ready(compiled(stack, steps))

    def first_params() -> Any:
        return jax.tree.map(lambda x: x[0], stack[0])

    size = memory.temp_size_in_bytes + memory.argument_size_in_bytes
    return Contender("plain JAX vmap", seeds, advance, first_params, seconds, size)
