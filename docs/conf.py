"""Sphinx settings. The build executes the tutorials, and needs no network."""

import inspect
from importlib import metadata

project = "qiskit-boolean-vqml"
author = "The qiskit-boolean-vqml developers"
copyright = author
release = metadata.version(project)

extensions = [
    "myst_nb",
    "qiskit_sphinx_theme",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
]
exclude_patterns = ["_build", "**/.ipynb_checkpoints"]
templates_path = ["_templates"]
html_theme = "qiskit-ecosystem"
html_title = f"{project} {release}"

myst_heading_anchors = 3
nb_execution_mode = "cache"
nb_execution_raise_on_error = True
nb_execution_show_tb = True
nb_execution_timeout = 300  # the first run also compiles the engine's kernels
nb_merge_streams = True

autodoc_member_order = "groupwise"
autodoc_mock_imports = ["torch"]
autodoc_typehints = "none"  # NumPy's aliases expand to several lines each
default_role = "py:obj"
napoleon_use_ivar = True
strip_signature_backslash = True  # keeps the underscore of names such as classes_


def relink_tutorial(app, docname, source):
    """Adjust links: tutorials/ lies beside docs/ in the repository, and within it in the manual."""
    if docname.startswith("tutorials/"):
        source[0] = source[0].replace("](../docs/", "](../")


def restore_signature(app, what, name, obj, options, signature, returns):
    """Show TorchQNN's own arguments, which its mocked base class hides."""
    if what == "class" and name.endswith(".TorchQNN"):
        _, *arguments = inspect.signature(obj.__init__).parameters.values()
        plain = [argument.replace(annotation=argument.empty) for argument in arguments]
        return str(inspect.Signature(plain)), None
    return None


def setup(app):
    app.connect("autodoc-process-signature", restore_signature)
    app.connect("source-read", relink_tutorial)
