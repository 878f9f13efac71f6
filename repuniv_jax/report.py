"""Rebuild a report from saved results, or compare several sweeps in one.

usage: python -m repuniv_jax.report DIR... [out=FILE] [figures=pdf] [response=COLUMN]

It never trains, and also works while a sweep is running.
"""

from dataclasses import dataclass

from repuniv_jax._core.command import run_command
from repuniv_jax._core.errors import InputError
from repuniv_jax._core.files import with_home
from repuniv_jax._core.settings import Settings, choice, local_path, optional, setting, text


@dataclass(frozen=True)
class _Options(Settings):
    out: str | None = setting(
        None,
        optional(local_path),
        "the file to write; DIR/report.html, or comparison.html for several",
    )
    figures: str | None = setting(
        None, optional(choice("pdf", "svg", "png")), "also write each figure as a pdf, svg or png"
    )
    response: str | None = setting(
        None, optional(text), "for a grid: the column of runs.csv to follow along it"
    )


def _main(folders: list[str], options: _Options) -> None:
    out = options.out
    if not folders:
        raise InputError("Give at least one sweep folder.")
    from repuniv_jax import figures, load

    sweeps = [load(folder) for folder in folders]
    default = sweeps[0].folder / "report.html" if len(sweeps) == 1 else "comparison.html"
    path = with_home(out or default)
    if path.is_dir() or path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"out={path}: name a file that ends in .html.")
    figures.write_report(sweeps, path, figures=options.figures, response=options.response)
    print(f"Report: {path}")
    if options.figures:
        print(f"Figures: {path.with_name(f'{path.stem}-figures')}")


if __name__ == "__main__":
    run_command(_main, _Options, __doc__)
