"""Write docs/api.md from the docstrings: `python docs/make_api.py`.

Signatures are read from the source, so that the page is the same on every version of Python.
"""

import ast
import inspect
import re
import sys
import textwrap
from pathlib import Path

import linreg_fn
import linreg_fn.formula
import linreg_fn.plot
import linreg_fn.sklearn

PAGE = Path(__file__).with_name("api.md")
WIDTH = 96

# A name belongs to the section of the subpackage that defines it.
SECTIONS = {
    "The core": ["_core", "_solver", "_data", "_runtime"],
    "Other estimators": ["_estimators"],
    "Inference": ["_inference"],
    "Scale": ["_scale", "_storage"],
    "`linreg_fn.formula`": ["formula"],
    "`linreg_fn.sklearn`": ["sklearn"],
    "`linreg_fn.plot`": ["plot"],
}

PREAMBLE = """\
# API reference

<!-- Written by `python docs/make_api.py`. Edit the docstrings, not this page. -->
<!-- fmt:off -->

`x` is raw features, `(n,)` or `(n, p)`. `X` is a design matrix, taken as it is. `y` is `(n,)` or
`(n, k)`. Every name is in `linreg_fn`, except those of the last three sections.
"""


def page():
    """The text of docs/api.md."""
    sections = {title: [] for title in SECTIONS}
    title_of = {package: title for title, packages in SECTIONS.items() for package in packages}
    for module in (linreg_fn, linreg_fn.formula, linreg_fn.sklearn, linreg_fn.plot):
        for name in module.__all__:
            value = getattr(module, name)
            sections[title_of[home(value).split(".")[1]]].append(value)

    contents, entries = ["| Section | Names |", "| --- | --- |"], []
    for title, values in sections.items():
        values.sort(key=lambda value: (inspect.isclass(value), value.__name__))
        contents.append(f"| {title} | {', '.join(link(value) for value in values)} |")
        entries += [f"## {title}", *(entry(value) for value in values)]
    return "\n\n".join([PREAMBLE.strip(), "\n".join(contents), *entries]) + "\n"


def home(value):
    """The module that defines a public name. Its `__module__` is the one that exports it."""
    for node in source(value.__module__).body:
        if isinstance(node, ast.ImportFrom) and value.__name__ in (a.name for a in node.names):
            return node.module
    return value.__module__


def source(module):
    return ast.parse(inspect.getsource(sys.modules[module]))


def heading(value):
    """A heading whose anchor is unique: `fit` and `Fit` differ only in case."""
    prefix = "plot." if value.__module__.startswith("linreg_fn.plot") else ""
    return f"class {value.__name__}" if inspect.isclass(value) else prefix + value.__name__


def link(value):
    anchor = heading(value).lower().replace(" ", "-").replace(".", "")
    return f"[`{value.__name__}`](#{anchor})"


def entry(value):
    """The heading, signatures and docstring of a function, or of a class and its methods."""
    module = source(home(value))
    nodes = [node for node in module.body if getattr(node, "name", None) == value.__name__]
    parts = [f"### `{heading(value)}`"]
    if not inspect.isclass(value):
        overloads = nodes[:-1] or nodes
        parts += [code(*(signature(node, node.name) for node in overloads)), prose(nodes[-1])]
        return "\n\n".join(parts)

    methods = {node.name: node for node in nodes[-1].body if isinstance(node, ast.FunctionDef)}
    if "__init__" in methods:
        parts.append(code(signature(methods["__init__"], value.__name__)))
    parts.append(prose(nodes[-1]))
    for name, node in methods.items():
        if not name.startswith("_"):
            parts += [f"#### `{value.__name__}.{name}`", code(signature(node, name)), prose(node)]
    return "\n\n".join(parts)


def signature(node, name):
    """A function's signature, with a line for each parameter where one line is too long."""
    arguments = node.args
    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    parameters = list(map(parameter, positional, defaults))
    if arguments.posonlyargs:
        parameters.insert(len(arguments.posonlyargs), "/")
    if arguments.vararg or arguments.kwonlyargs:
        parameters.append("*" + (parameter(arguments.vararg) if arguments.vararg else ""))
    parameters += map(parameter, arguments.kwonlyargs, arguments.kw_defaults)
    parameters = [text for text in parameters if text != "self"]

    result = "" if node.name == "__init__" else f" -> {ast.unparse(node.returns)}"
    line = f"{name}({', '.join(parameters)}){result}"
    if len(line) <= WIDTH:
        return line
    return "\n".join([f"{name}(", *(f"    {text}," for text in parameters), f"){result}"])


def parameter(argument, default=None):
    return ast.unparse(argument) + ("" if default is None else f" = {ast.unparse(default)}")


def code(*lines):
    return "\n".join(["```python", *lines, "```"])


def prose(node):
    """A docstring as Markdown. A section is a title with a colon, over an indented block."""
    blocks = re.split(r"^([A-Z][\w ]*):\n((?:(?: {4}.*)?\n)+)", docstring(node), flags=re.MULTILINE)
    parts = [blocks[0]]
    for title, body, rest in zip(blocks[1::3], blocks[2::3], blocks[3::3], strict=True):
        parts += [f"**{title}**", section(title, textwrap.dedent(body).strip()), rest]
    return "\n\n".join(part.strip() for part in parts if part.strip())


def docstring(node):
    text = ast.get_docstring(node)
    if text is None:
        raise ValueError(f"{node.name} is public and has no docstring")
    return text + "\n"


def section(title, body):
    if title in ("Args", "Attributes", "Raises", "Warns"):
        items = re.sub(r"^(\S[^:\n]*):", r"- `\1`:", body, flags=re.MULTILINE)
        return re.sub(r"^ {4}", "  ", items, flags=re.MULTILINE)
    paragraphs = body.split("\n\n")
    return "\n\n".join(f"```pycon\n{text}\n```" if ">>>" in text else text for text in paragraphs)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
