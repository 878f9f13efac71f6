"""Every public name explains itself, and its examples run."""

import dataclasses
import doctest
import importlib.metadata
import inspect
import re
import typing

import pytest

import repuniv_jax

PACKAGES = [repuniv_jax]
PACKAGES += [getattr(repuniv_jax, x) for x in ("groups", "subleq", "stats", "figures", "study")]
PUBLIC = {
    f"{x.__module__}.{x.__qualname__}": x
    for package in PACKAGES
    for x in (getattr(package, name) for name in package.__all__)
    if callable(x) and getattr(x, "__module__", "").startswith("repuniv_jax")
}
CLASSES = {name: x for name, x in PUBLIC.items() if inspect.isclass(x)}
FUNCTIONS = {name: x for name, x in PUBLIC.items() if name not in CLASSES} | {
    f"{owner}.{name}": method
    for owner, kind in CLASSES.items()
    for name, method in vars(kind).items()
    if inspect.isfunction(method) and not method.__name__.startswith(("_", "<"))
}


def undocumented(names, documented):
    text = inspect.getdoc(documented) or ""
    return [name for name in names if not re.search(rf"^ +\**{name}:", text, re.MULTILINE)]


def test_every_public_name_has_a_docstring():
    assert len(FUNCTIONS) > 100
    assert [name for name, x in (FUNCTIONS | CLASSES).items() if not x.__doc__] == []


def test_classes_say_what_their_fields_are():
    def own_fields(kind):
        if dataclasses.is_dataclass(kind):
            own = [x for x in dataclasses.fields(kind) if x.name in kind.__annotations__]
            # docs/conf.py documents a setting by its help line.
            return [x.name for x in own if not x.metadata.get("help")]
        return getattr(kind, "_fields", ())

    lacking = {
        name: undocumented([x for x in own_fields(kind) if not x.startswith("_")], kind)
        for name, kind in CLASSES.items()
    }
    assert len(lacking) > 20 and {name: x for name, x in lacking.items() if x} == {}


def test_our_classes_in_public_signatures_are_public():
    def classes_in(annotation):
        yield from [annotation] if inspect.isclass(annotation) else []
        for part in typing.get_args(annotation):
            yield from classes_in(part)

    used = {
        f"{kind.__module__}.{kind.__qualname__}"
        for function in FUNCTIONS.values()
        for annotation in inspect.get_annotations(function).values()
        for kind in classes_in(annotation)
    }
    assert {name for name in used if name.startswith("repuniv_jax")} - CLASSES.keys() == set()


@pytest.mark.parametrize(
    "name", [name for name, x in (CLASSES | FUNCTIONS).items() if ">>>" in (x.__doc__ or "")]
)
def test_examples_in_docstrings(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    public = (CLASSES | FUNCTIONS)[name]
    names = dict(vars(inspect.getmodule(public)))
    example = doctest.DocTestParser().get_doctest(public.__doc__, names, name, None, 0)
    assert doctest.DocTestRunner().run(example).failed == 0


def test_the_version_is_the_installed_one():
    assert repuniv_jax.__version__ == importlib.metadata.version("repuniv_jax")
