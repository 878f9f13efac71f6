"""Sphinx's settings for the manual. `make docs` builds it, and fails on any warning."""

import dataclasses
import inspect
import sys
from importlib import import_module

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.pycode import ModuleAnalyzer
from sphinx.util.docutils import SphinxDirective

import repuniv_jax

project, release = "repuniv_jax", repuniv_jax.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = False

default_role = "code"  # docstrings mark code with single backticks
myst_heading_anchors = 3
napoleon_use_ivar = True
napoleon_use_rtype = False
autodoc_member_order = "bysource"
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented"
autodoc_preserve_defaults = True
autodoc_inherit_docstrings = False
python_use_unqualified_type_names = True
toc_object_entries_show_parents = "hide"


class PublicNames(SphinxDirective):
    """Documents every name in a package's `__all__`."""

    required_arguments = 1

    def run(self) -> list[nodes.Node]:
        package = import_module(self.arguments[0])
        public = {name: getattr(package, name) for name in sorted(package.__all__, key=str.lower)}
        entries = [f".. module:: {package.__name__}"]
        for name, value in public.items():
            if inspect.ismodule(value):
                continue
            if package is not repuniv_jax and name in repuniv_jax.__all__:
                entries.append(f"`{name}` is :obj:`repuniv_jax.{name}`.")
            else:
                entries.append(_entry(name, value))
        return self.parse_text_to_nodes("\n\n".join(entries))


def _entry(name: str, value: object) -> str:
    is_ours = getattr(value, "__module__", "").startswith("repuniv_jax")
    if is_ours and inspect.isclass(value):
        entry = f".. autoclass:: {name}\n   :members:"
        if name == "Results":
            entry += "\n   :inherited-members:"
        return entry
    if is_ours and callable(value):
        return f".. autofunction:: {name}"
    return "\n   ".join([f".. data:: {name}\n", *_text_below_assignment(name, value)])


def _text_below_assignment(name: str, value: object) -> list[str]:
    """A constant has no docstring of its own, and autodoc does not follow it to its module."""
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("repuniv_jax") and vars(module).get(name) is value:
            found = ModuleAnalyzer.for_module(module_name).find_attr_docs()
            if ("", name) in found:
                return found["", name]
    raise LookupError(f"The public name {name} needs a string below its assignment.")


def _add_settings(
    app: Sphinx, what: str, name: str, documented: object, options: object, lines: list[str]
) -> None:
    """End a class's docstring with the help lines of the settings that it declares itself."""
    if what != "class" or not dataclasses.is_dataclass(documented):
        return
    own = inspect.get_annotations(documented)
    attributes = []
    for field in dataclasses.fields(documented):
        if field.name in own and "help" in field.metadata:
            line = f"    {field.name}: {field.metadata['help']}."
            if field.metadata["typed_as"]:
                line += f" Give it as `{field.metadata['typed_as']}=`."
            attributes.append(line)
    if attributes:
        lines += ["", "Attributes:", *attributes, ""]


def setup(app: Sphinx) -> None:
    app.add_directive("public-names", PublicNames)
    app.connect("autodoc-process-docstring", _add_settings, priority=400)  # before napoleon
