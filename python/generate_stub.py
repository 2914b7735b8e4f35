"""Regenerates the option keywords in rayknit/_core.pyi from the option tables of the built extension.

Usage: PYTHONPATH=build/python python3 python/generate_stub.py
"""

import ast
import re
import sys
from pathlib import Path

STUB_PATH = Path(__file__).parent / "rayknit" / "_core.pyi"
PYTHON_TYPES = {"flag": "bool", "integer": "int", "real": "float", "text": "str", "path": "_Path"}
# Keywords whose values are Python objects, which the bindings convert without a table row.
EXTRA_KEYWORDS = {
    "CommonOptions": {"progress": "Callable[[str, float], object] | None"},
    "ReconstructOptions": {"adjust": "bool | SolverOptions"},
}
CLASS_PATTERN = re.compile(r"^class (\w+)\((.*)\):(?: \.\.\.\n|\n(?:    .*\n)+)", re.MULTILINE)
ALIAS_PATTERN = re.compile(r"^(\w+): TypeAlias = Literal(\[.*\])$", re.MULTILINE)


def format_choices(choices: list[str], aliases: dict[str, list[str]]) -> str:
    """Returns a union of the aliases that are subsets of `choices`, and a Literal of the remaining choices."""
    terms = [name for name, values in aliases.items() if set(values) <= set(choices)]
    remaining = [f'"{choice}"' for choice in choices if not any(choice in aliases[name] for name in terms)]
    return " | ".join([*terms, f"Literal[{', '.join(remaining)}]"] if remaining else terms)


def format_annotation(row: tuple[str, bool, list[str]], aliases: dict[str, list[str]]) -> str:
    type_name, is_optional, choices = row
    annotation = PYTHON_TYPES.get(type_name) or format_choices(choices, aliases)
    if type_name == "choice_list":
        return f"{annotation} | Sequence[{annotation}] | None"
    return f"{annotation} | None" if is_optional else annotation


def generate_stub(stub: str) -> str:
    """Returns `stub` with a new body for each TypedDict that has an option table."""
    from rayknit._core import _list_keywords

    tables = _list_keywords()
    aliases = {name: ast.literal_eval(values) for name, values in ALIAS_PATTERN.findall(stub)}
    all_keywords: dict[str, set[str]] = {}

    def generate_class(match: re.Match[str]) -> str:
        name, bases = match.groups()
        inherited = {keyword for base in bases.split(", ") for keyword in all_keywords.get(base, ())}
        all_keywords[name] = inherited
        if name not in tables:
            return match[0]
        fields = {keyword: format_annotation(row, aliases) for keyword, row in tables[name].items()}
        fields |= EXTRA_KEYWORDS.get(name, {})
        all_keywords[name] = inherited | set(fields)
        body = "".join(f"    {keyword}: {fields[keyword]}\n" for keyword in fields if keyword not in inherited)
        return f"class {name}({bases}):" + (f"\n{body}" if body else " ...\n")

    return CLASS_PATTERN.sub(generate_class, stub)


if __name__ == "__main__":
    # The script's directory has the package's sources without the extension, and would shadow the built package.
    del sys.path[0]
    STUB_PATH.write_text(generate_stub(STUB_PATH.read_text()))
