"""Sphinx's settings. `bash run docs` builds the site."""

import os

import leitnerskl

# The gallery downloads models. A timeout of over 2**31 milliseconds overflows the hub's client.
os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 10)), 10**6))

project = "leitnerskl"
release = leitnerskl.__version__

extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "numpydoc",
    "sphinx_gallery.gen_gallery",
]
exclude_patterns = ["_build", "_templates"]
templates_path = ["_templates"]
default_role = "code"
myst_heading_anchors = 3
smartquotes = False

autodoc_typehints = "none"
# An override without a docstring is a hook of its base class, which users do not call.
autodoc_inherit_docstrings = False
autodoc_default_options = {
    "exclude-members": "get_metadata_routing, set_fit_request, set_partial_fit_request, "
    "set_score_request"
}
# The docstring of scikit-learn's `score` refers to a label in scikit-learn's own manual.
suppress_warnings = ["ref.ref"]
numpydoc_show_class_members = False

# A subdirectory without a GALLERY_HEADER or README file is neither listed nor executed, which
# excludes examples/benchmarks and examples/replications.
sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "auto_examples",
    "within_subsection_order": "FileNameSortKey",
    "download_all_examples": False,
    "write_computation_times": False,
}

html_theme = "furo"
html_title = f"{project} {release}"
html_show_copyright = False
