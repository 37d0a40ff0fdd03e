"""Sphinx's settings for the manual's site, which `make docs` builds."""

import numbagpu

project = "numbagpu"
release = numbagpu.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

# The source is the whole checkout, so that a relative link means the same here and on the site.
root_doc = "docs/index"
include_patterns = ["docs/**", "examples/README.md", "CHANGELOG.md", "CONTRIBUTING.md"]
exclude_patterns = [".*", "build"]
myst_heading_anchors = 4

default_role = "py:obj"
autodoc_default_options = {"members": True, "inherited-members": "BaseException, ndarray, tuple"}
autodoc_typehints = "none"  # The docstrings give the types in words.
napoleon_use_param = False  # Those words are not names to link to.
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_use_rtype = False
add_module_names = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"numbagpu {release}"
html_show_copyright = False
html_copy_source = False


def is_numpys(app, what, name, thing, skip, options):
    """The dtypes are NumPy's classes, which its own manual describes."""
    return True if getattr(thing, "__module__", None) == "numpy" else None


def setup(app):
    app.connect("autodoc-skip-member", is_numpys)
