"""Finds C++ names with external linkage that are defined twice: one_definition.py CTAGS FILE...

The linker keeps one copy of each inline function, destructor and template instance without
comparing them, so two types of one name silently run each other's code. All the files count as one
program, since a test may link any of them. Universal Ctags lists the definitions without compiling,
so it misses those that a macro makes, and takes an alias in a parameter for a type of its own.
"""

import json
import re
import subprocess
import sys
from collections import defaultdict
from typing import Any

Tag = dict[str, Any]

TYPES = {"class", "struct", "union", "enum"}
# The linker refuses two definitions of a function or variable, unless one has such a property.
MERGED = {"inline", "constexpr", "consteval", "template"}


def list_tags(ctags: str, files: list[str]) -> list[Tag]:
    options = [
        "--quiet",
        "--options=NONE",
        "--language-force=C++",
        "--output-format=json",
        "--sort=no",
        "--kinds-C++=csugfvz",
        "--fields=NFnKsSt",
        "--fields-C++={properties}{template}{specialization}",
    ]
    output = subprocess.check_output([ctags, *options, "-f", "-", *files], text=True)
    return [json.loads(line) for line in output.splitlines()]


def properties(tag: Tag) -> set[str]:
    return set(tag.get("properties", "").split(",")) | ({"template"} & tag.keys())


def qualified(tag: Tag) -> str:
    return "::".join(tag[field] for field in ("scope", "name") if field in tag)


def is_external(tag: Tag, functions: set[tuple[str, str]]) -> bool:
    """Members other than types are left out, since their class stands for them."""
    parts = qualified(tag).split("::")
    if any(part.startswith("__anon") for part in parts):
        return False
    if tag["kind"] in TYPES:
        scopes = ("::".join(parts[:end]) for end in range(1, len(parts)))
        return not any((tag["path"], scope) in functions for scope in scopes)
    if tag.get("scopeKind", "namespace") != "namespace" or "static" in properties(tag):
        return False
    if tag["kind"] == "variable":
        constant = "constexpr" in properties(tag) or tag["typeref"].startswith("typename:const ")
        return not constant or not properties(tag).isdisjoint({"inline", "extern", "template"})
    return True


def definitions(tags: list[Tag]) -> dict[str, list[Tag]]:
    """Groups the tags by name, and functions by their parameters' types too."""
    named: list[tuple[Tag, list[str]]] = []
    for tag in tags:
        if tag["kind"] != "parameter":
            named.append((tag, []))
        elif named[-1][0]["kind"] == "function" and tag["scope"] == qualified(named[-1][0]):
            named[-1][1].append(parameter_type(tag))

    functions = {(tag["path"], qualified(tag)) for tag in tags if tag["kind"] == "function"}
    found = defaultdict(list)
    for tag, parameters in named:
        if is_external(tag, functions):
            name = qualified(tag) + tag.get("specialization", "")
            if tag["kind"] == "function":
                name += signature(tag, parameters)
            found[name].append(tag)
    return found


def parameter_type(tag: Tag) -> str:
    # Ctags qualifies the types that it has seen in the same file, and only those.
    spelled = tag["typeref"].partition(":")[2]
    return re.sub(r"\bbanyan::", "", spelled)


def signature(function: Tag, parameters: list[str]) -> str:
    """A template's own parameters go by their position, since their names make no difference."""
    text = f"({', '.join(parameters)})"
    for position, name in enumerate(re.findall(r"(\w+) *[,>]", function.get("template", ""))):
        text = re.sub(rf"\b{name}\b", f"${position + 1}", text)
    return text


def clash(tags: list[Tag]) -> bool:
    """Whether definitions clash silently. In one file, the compiler or an #if sorts them out."""
    silent = any(tag["kind"] in TYPES or properties(tag) & MERGED for tag in tags)
    return silent and len({tag["path"] for tag in tags}) > 1


def main() -> int:
    ctags, *files = sys.argv[1:]
    found = definitions(list_tags(ctags, files))
    if not found:
        sys.exit("error: ctags found no definitions")
    clashes = {name: tags for name, tags in found.items() if clash(tags)}
    for name, tags in clashes.items():
        places = " and ".join(f"{tag['path']}:{tag['line']}" for tag in tags)
        print(f"error: {name} is defined in {places}; rename one", file=sys.stderr)
    return 1 if clashes else 0


if __name__ == "__main__":
    sys.exit(main())
