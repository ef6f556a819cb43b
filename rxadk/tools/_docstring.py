"""Sharing a docstring out between a tool's description and its parameters' descriptions."""

import re
from collections.abc import Collection

import docstring_parser

_EMPTY_SECTION = re.compile(
    r"^(?:Args|Arguments|Parameters|Params)(?::\n(?!\s*^ +\S)|\n-+\n(?=\n|\Z))", re.MULTILINE
)
_RETURNS = re.compile(r"^(?:Returns:|:returns?:)\s+", re.MULTILINE)
_MORE_THAN_A_TYPE = re.compile(r"""['"{=]|\b\d""")  # Such as `{'fast', 'exact'}` or `int, 1 to 9`.


def split_docstring(docstring: str, names: Collection[str | None]) -> tuple[str, dict[str, str | None]]:
    """The tool's description, and that of each parameter in `names`.

    The description is the docstring with those parameters' entries cut out. It is not rebuilt from what the
    parser found, because parsers drop sections that they do not know.
    """
    rest, descriptions = docstring + "\n", {}
    for entry in docstring_parser.parse(docstring).params:
        if entry.arg_name in names and entry.arg_name not in descriptions:
            descriptions[entry.arg_name] = entry.description
            if not _MORE_THAN_A_TYPE.search(entry.type_name or ""):
                rest = _without(rest, entry.arg_name, entry.description or "")
    rest = _RETURNS.sub("Returns: ", _EMPTY_SECTION.sub("", rest) if descriptions else rest)
    return re.sub(r"\n{3,}", "\n\n", rest).strip(), descriptions


def _without(docstring: str, name: str, description: str) -> str:
    """Cuts `name (type): text`, `:param name: text` or NumPy's `name : type`. Any other layout stays."""
    words = r"\s+".join(map(re.escape, description.split()))
    head = rf"(?: +{name}(?: *\(.*\))? *:|[:@]\w+ (?:.* )?{name}:|{name}(?: :.*)?$)"
    docstring = re.sub(rf"^{head}\s*?{words} *\n", "", docstring, count=1, flags=re.MULTILINE)
    return re.sub(rf"^[:@]type {name}: *[\w\[\], .|]+\n", "", docstring, flags=re.MULTILINE)
