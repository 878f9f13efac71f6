"""Compile every program of a sweep for an H100, without one, and count what its step does.

usage: python -m bench.compile [RECIPE] key=value ... [hlo=FILE] [against=COMMIT]

The other settings are the sweep command's, and devices=2 compiles for two cards. Nothing runs, and
nothing can be tuned: where a sweep would tune, the kernels are the compiler's first guesses.
"""

from dataclasses import dataclass
from pathlib import Path

from bench import census, h100
from bench.processes import as_words, checked_out, time_module
from repuniv_jax import InputError
from repuniv_jax._config.sweep_config import configure
from repuniv_jax._core import command
from repuniv_jax._core.settings import (
    Settings,
    describe_fields,
    fields_of,
    integer,
    number,
    optional,
    setting,
    text,
)


@dataclass(frozen=True)
class _Options(Settings):
    hlo: str | None = setting(None, optional(text), "save the training program's optimised text")
    against: str | None = setting(None, optional(text), "a commit to compare the time with")
    max_kernels: int | None = setting(
        None, optional(integer(1, 10**9)), "fail if a step of all stacks has more kernels"
    )
    max_gb: float | None = setting(None, optional(number(0, 1e9)), "or if it moves more gigabytes")


def _main(recipes: list[str], settings: dict[str, str]) -> int:
    options = _Options(**{x: settings.pop(x) for x in fields_of(_Options) if x in settings})
    if len(recipes) > 1:
        raise InputError(f"Give one recipe, not '{' '.join(recipes)}'.")
    if options.hlo and (Path(options.hlo).is_dir() or not Path(options.hlo).parent.is_dir()):
        raise InputError(f"hlo={options.hlo}: name a file in a folder that exists.")
    config = configure(recipes[0] if recipes else None, {"memory_gb": h100.MEMORY_GB} | settings)
    h100.load_compiler()
    from bench.rehearsal import rehearse

    print(f"{'Program':<34}{'Effort':<8}{'Seconds':>8}{'CPU seconds':>13}{'Memory':>12}")
    trainer, built = rehearse(config, on_built=lambda x: print(x.as_row(), flush=True))
    seconds, cpu_seconds = sum(x.seconds for x in built), sum(x.cpu_seconds for x in built)
    print(f"{f'All {len(built)} programs':<42}{seconds:>8.1f}{cpu_seconds:>13.1f}\n")
    optimised = trainer.compiled.as_text()
    if options.hlo:
        Path(options.hlo).write_text(optimised)

    loops = census.loops(optimised)
    steps = [loop for loop in loops if loop.is_step]
    kernels, gigabytes = sum(x.kernels for x in steps), sum(x.bytes for x in steps) / 1e9
    widths = ", ".join(str(trainer.program.width_of(x)) for x in trainer.program.stepping_together)
    print(f"Stacks: {len(trainer.program.layouts)}, on {trainer.program.mesh.size} x H100.")
    print(f"Runs at a time on each device: {widths}.")
    print(f"A step of all stacks: {kernels} kernels, {gigabytes:.2f} GB, without inner loops.")
    launches = sum(x.native_launches for x in steps)
    print(f"Launches of a native kernel among them: {launches}.")
    print(f"Over all {len(loops)} loops: {sum(loop.kernels for loop in loops)} kernels.")
    if options.against:
        _compare_with(options.against, recipes, settings, cpu_seconds)
    is_free = bool(steps) and all(x.has_fixed_length and not x.makes_host_wait for x in steps)
    if is_free:
        print(f"Trip count: known. The host does not wait within {trainer.program.burst} steps.")
    native_stacks = sum(learner.native for learner in trainer.program.learners)
    checks = {
        "the host waits for the device at every step": not is_free,
        "a stack's native kernel is not launched exactly once": launches != native_stacks,
        f"more than max_kernels={options.max_kernels}": kernels > (options.max_kernels or kernels),
        f"more than max_gb={options.max_gb}": gigabytes > (options.max_gb or gigabytes),
    }
    failures = [message for message, has_failed in checks.items() if has_failed]
    for message in failures:
        print(f"FAILED: {message}.")
    return int(bool(failures))


def _compare_with(commit: str, recipes: list[str], settings: dict[str, str], ours: float) -> None:
    with checked_out(commit) as tree:
        timed = time_module(tree, "bench.compile", *recipes, *as_words(settings))
    theirs = float(timed.first("All ")[1].split()[-1])
    print(f"With {commit}: {theirs:.1f} CPU seconds, and ours are {ours / theirs:.2f} of that.")
    print(f"With {commit}: {timed.first('A step of all stacks')[1]}")


if __name__ == "__main__":
    command.run(_main, lambda: f"{__doc__}\n{describe_fields(fields_of(_Options))}")
