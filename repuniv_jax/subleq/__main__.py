"""Run a SUBLEQ program on the interpreter, the hand-built network or a trained one.

usage: python -m repuniv_jax.subleq PROGRAM machine=8bit network=constructed max_steps=200

PROGRAM is a file of integers, an assembly file, or a built-in program.
"""

from __future__ import annotations

import functools
import json
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from repuniv_jax.study import (
    InputError,
    Settings,
    choice,
    integer,
    is_file,
    optional,
    read_text,
    run_command,
    setting,
    shorten,
    split_list,
    suggest,
    text,
)
from repuniv_jax.subleq._computer.assembler import Program, assemble, data_labels
from repuniv_jax.subleq._computer.machine import MAX_BITS, Machine, make_machine
from repuniv_jax.subleq._computer.programs import PROGRAMS, built_in_program

if TYPE_CHECKING:
    from repuniv_jax.subleq._computer.interpreter import Step

_BUILT_IN_NETWORKS = ("interpreter", "constructed")


def _inputs(value: Any) -> dict[str, int] | list[int]:
    """Values by label, as in `x:6,y:7`, or in order."""
    items = [re.split("[:=]", item) for item in split_list(value)]
    numbers = [integer(-(2**31), 2**31)(item[-1]) for item in items]
    if all(len(item) == 1 for item in items):
        return numbers
    labels = [item[0].strip() for item in items if len(item) == 2]
    if len(set(labels)) < len(items):
        raise InputError("give each value a label of its own, as in x:6,y:7, or give none a label.")
    return dict(zip(labels, numbers, strict=True))


@dataclass(frozen=True)
class _Options(Settings):
    machine: Machine | None = setting(
        None, optional(make_machine), "8bit (default), 16bit, 16x6bit"
    )
    network: str = setting("constructed", text, "interpreter, constructed, or a sweep folder")
    run: str | None = setting(
        None, optional(text), "which run of that folder; by default the first"
    )
    inputs: Any = setting(None, optional(_inputs), "values by label, x:6,y:7, or in order, 6,7")
    max_steps: int = setting(200, integer(0, 100_000), "stop after this many steps")
    format: str = setting("text", choice("text", "json"), "text or json")


def _main(programs: list[str], options: _Options) -> None:
    if len(programs) != 1:
        raise InputError(f"Give one program: a file, or one of {', '.join(PROGRAMS)}.")
    if options.network in _BUILT_IN_NETWORKS:
        if options.run is not None:
            raise InputError("run picks a network from a sweep. Also give network=FOLDER.")
        machine = options.machine or Machine()
        program = _read_program(programs[0], machine, options.inputs)
        advance = _built_in_network(options.network, machine)
    else:
        machine, advance = _trained_network(options)
        program = _read_program(programs[0], machine, options.inputs)
    from repuniv_jax.subleq._computer.execution import execute

    execution = execute(machine, advance, program.state, options.max_steps)
    outcome = execution.as_json()
    if program.labels.get("result", machine.cells) < machine.cells:
        outcome["result"] = outcome["memory"][program.labels["result"]]
    if options.format == "json":
        print(json.dumps(outcome))
        return
    print(execution.as_text(program.labels))
    if "result" in outcome:
        print(f"result: {outcome['result']}")
    if outcome["saturated_steps"]:
        print(_about_saturation(outcome["saturated_steps"], machine))
    if options.network == "interpreter":
        return
    if execution.first_wrong_step:
        print(f"The network first leaves the interpreter at step {execution.first_wrong_step}.")
    else:
        print("The network is exact at every step.")


def _about_saturation(steps: list[int], machine: Machine) -> str:
    when = f"at step {steps[0]}"
    if len(steps) > 1:
        when += " and later"
    kept = "wrapped around" if machine.instruction == "subleq-wrap" else "saturated"
    warning = (
        f"Warning: {when} a value did not fit between {machine.lowest} and {machine.highest}, and "
        f"{kept}, so the result may not be the true one."
    )
    if machine.bits < MAX_BITS:
        warning += f" machine={machine.cells}x{MAX_BITS}bit holds more."
    return warning


def _read_program(name: str, machine: Machine, inputs: Any) -> Program:
    is_own = is_file(Path(name))
    if not is_own and name not in PROGRAMS:
        raise InputError(
            f"There is no file or program '{shorten(name)}'. {suggest(name, PROGRAMS)}"
        )
    source = read_text(Path(name), max_megabytes=1) if is_own else ""
    try:
        if not is_own:
            return built_in_program(name, machine, inputs)
        return assemble(source, machine, _by_label(source, machine, inputs))
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _by_label(source: str, machine: Machine, inputs: Any) -> dict[str, int] | None:
    """Values without labels go to a program's first labelled data cells."""
    if not isinstance(inputs, list):
        return inputs
    labels = data_labels(source, machine)
    if len(inputs) > len(labels):
        raise InputError(
            f"it has {len(labels)} labelled data cells, too few for {len(inputs)} inputs. Label "
            "them after a dot, as in '. x:0 y:0', or give inputs=x:6,y:7."
        )
    chosen = dict(zip(labels, inputs, strict=False))
    print(f"inputs: {', '.join(f'{k} = {x}' for k, x in chosen.items())}", file=sys.stderr)
    return chosen


def _built_in_network(name: str, machine: Machine) -> Step:
    from repuniv_jax import subleq

    if name == "interpreter":
        return functools.partial(subleq.step, machine)
    return functools.partial(subleq.network_step, *subleq.constructed_network(machine))


def _trained_network(options: _Options) -> tuple[Machine, Step]:
    if not Path(options.network).is_dir():
        hint = suggest(options.network, _BUILT_IN_NETWORKS)
        raise InputError(f"network={shorten(options.network)} is no sweep folder. {hint}")
    from repuniv_jax import load, subleq

    results, run = load(options.network), options.run or 0
    task = results.task(run)
    if not isinstance(task, subleq.SubleqTask) or task.instruction == "reverse":
        raise InputError(f"That run of {options.network} is no SUBLEQ network. Choose another.")
    if options.machine and str(options.machine) != str(task.machine):
        raise InputError(f"That network learned machine={task.machine}. Leave machine out.")
    return task.machine, functools.partial(subleq.network_step, task, results.params(run))


if __name__ == "__main__":
    run_command(_main, _Options, f"{__doc__}Built in: {', '.join(PROGRAMS)}.\n")
