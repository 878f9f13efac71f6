"""The same networks and steps in PyTorch."""

import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import torch
import torch.nn.functional as F

from bench.contenders import Contender, Origin
from repuniv_jax._engine.step import step_key
from repuniv_jax.subleq._model.loss import draw_examples

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_BATCHED_SEEDS = 50 if DEVICE == "cuda" else 8  # a CPU is slower with more
_SUBLEQ_BATCHES = 8

Weights = dict[str, Any]
Loss = Callable[..., torch.Tensor]


def peers(workload: str, origin: Origin, *, compiled: bool = True) -> Iterator[Contender]:
    if workload == "subleq":
        yield _contender("PyTorch", origin, _subleq_loss(origin.task), _subleq_batches(origin))
        return
    batches = [list(torch.tensor(origin.state.data["train_examples"], device=DEVICE).long())]
    if workload == "transformer":
        yield _contender("plain PyTorch", origin, _transformer_loss, batches)
        return
    yield _contender("PyTorch as the paper", origin, _paper_loss, batches, fused=False)
    yield _contender("tuned PyTorch, looped", origin, _folded_loss, batches)
    yield _contender("tuned PyTorch, batched", origin, _batched_loss, batches, _BATCHED_SEEDS)
    if not compiled:
        return
    try:
        yield _contender("tuned PyTorch, compiled", origin, torch.compile(_folded_loss), batches)
    except torch._dynamo.exc.BackendCompilerFailed as error:
        print(f"Left out torch.compile, which fails here: {str(error).splitlines()[0]}")


def _contender(
    name: str, origin: Origin, loss: Loss, batches: list, seeds: int = 1, *, fused: bool = True
) -> Contender:
    def tensor(x: np.ndarray) -> torch.Tensor:
        return torch.tensor(
            np.stack([x] * seeds) if seeds > 1 else x, device=DEVICE
        ).requires_grad_()

    weights, start = jax.tree.map(tensor, origin.state.params), origin.state.start
    rates = {"lr": float(start.lr), "weight_decay": float(start.weight_decay)}
    optimizer = torch.optim.AdamW(
        jax.tree.leaves(weights), betas=origin.betas, fused=fused, **rates
    )
    started = time.perf_counter()
    loss(weights, *batches[0]).backward()  # compiles, where there is anything to compile
    seconds, supply = time.perf_counter() - started, itertools.cycle(batches)

    def advance(steps: int) -> float:
        for _ in range(steps):
            optimizer.zero_grad()
            value = loss(weights, *next(supply))
            value.backward()
            optimizer.step()
        return value.item()  # waits for the device

    def first_params() -> Weights:
        return jax.tree.map(lambda x: (x[0] if seeds > 1 else x).numpy(force=True), weights)

    return Contender(name, seeds, advance, first_params, seconds)


def _paper_loss(w: Weights, a: torch.Tensor, b: torch.Tensor, ab: torch.Tensor) -> torch.Tensor:
    logits = torch.relu(torch.hstack([w["W_a"][a], w["W_b"][b]]) @ w["W_in"]) @ w["W_U"]
    return F.cross_entropy(logits.double(), ab)


def _folded_logits(w: Weights, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    for_a, for_b = w["W_in"].chunk(2, dim=-2)
    summed = (w["W_a"] @ for_a).index_select(-2, a) + (w["W_b"] @ for_b).index_select(-2, b)
    return summed.relu_() @ w["W_U"]


def _folded_loss(w: Weights, a: torch.Tensor, b: torch.Tensor, ab: torch.Tensor) -> torch.Tensor:
    return F.cross_entropy(_folded_logits(w, a, b), ab)


def _batched_loss(w: Weights, a: torch.Tensor, b: torch.Tensor, ab: torch.Tensor) -> torch.Tensor:
    logits = _folded_logits(w, a, b)
    return len(logits) * F.cross_entropy(logits.flatten(0, 1), ab.repeat(len(logits)))


def _transformer_loss(
    w: Weights, a: torch.Tensor, b: torch.Tensor, ab: torch.Tensor
) -> torch.Tensor:
    x = w["W_E"][torch.stack([a, b, torch.full_like(a, len(w["W_E"]) - 1)], dim=1)] + w["W_pos"]
    q, k, v = (torch.einsum("bpd,hde->bhpe", x, w[name]) for name in ("W_Q", "W_K", "W_V"))
    z = F.scaled_dot_product_attention(q, k, v, is_causal=True)
    x = x + torch.einsum("bhpe,hed->bpd", z, w["W_O"])
    x = x + torch.relu(x @ w["W_in"]) @ w["W_out"]
    return F.cross_entropy(x[:, -1] @ w["W_U"], ab)


def _subleq_batches(origin: Origin) -> list:
    """Drawn beforehand, so PyTorch is spared the sampling that our step includes."""
    seed = origin.state.start.split_seed
    draw = jax.jit(lambda step: draw_examples(origin.task, step_key(seed, step), step))
    batches = [[np.array(x) for x in draw(step)] for step in range(_SUBLEQ_BATCHES)]
    return [[torch.tensor(x, device=DEVICE) for x in batch] for batch in batches]


def _subleq_loss(task: Any) -> Loss:
    """The baseline, whose last block also computes only the scored rows."""

    def affine(x: torch.Tensor, w: Weights, name: str) -> torch.Tensor:
        return F.linear(x, w[f"W_{name}"].T, w[f"b_{name}"])

    def heads(x: torch.Tensor, w: Weights, name: str) -> torch.Tensor:
        return affine(x, w, name).unflatten(-1, (task.n_heads, -1)).transpose(1, 2)

    def loss(w: Weights, *batch: torch.Tensor) -> torch.Tensor:
        states, rows, labels, weights = batch
        kinds = torch.arange(states.shape[1], device=DEVICE).clamp(max=1)
        x = F.embedding(states - task.machine.lowest, w["W_E"]) + (w["W_pos"] + w["W_type"][kinds])
        for layer in range(task.n_layers):
            block, sources = w[f"block{layer}"], x
            if layer == task.n_layers - 1:
                x = x.take_along_dim(rows.long()[..., None], dim=1)
            q, k, v = heads(x, block, "Q"), heads(sources, block, "K"), heads(sources, block, "V")
            z = F.scaled_dot_product_attention(q, k, v)
            x = x + affine(z.transpose(1, 2).flatten(2), block, "O")
            x = x + affine(torch.relu(affine(x, block, "in")), block, "out")
        logits = affine(x, w, "U").flatten(0, 1)
        losses = F.cross_entropy(logits, labels.long().flatten(), reduction="none")
        return losses @ weights.flatten() / weights.sum()

    return loss
