"""Turns Bazel's actions, on standard input, into a compilation database for the checkout."""

import json
import sys
from pathlib import Path

# These flags name Bazel's own outputs, or the precompiled header, which only GCC can read.
_DROPPED_WITH_VALUE = {"-MF", "-o", "-c", "-include"}
_DROPPED = {"-MD", "-Winvalid-pch", "-Werror", "-fno-canonical-system-headers"}


def _flags(arguments: list[str], output_base: str) -> list[str]:
    flags = []
    words = iter(arguments)
    for word in words:
        if word in _DROPPED_WITH_VALUE:
            next(words)
        elif word not in _DROPPED:
            flags.append(f"{output_base}/{word}" if word.startswith("external/") else word)
    return flags


def main() -> None:
    actions = json.load(sys.stdin)["actions"]
    # A target's sources are joined into one file, whose flags each of them gets.
    parts: dict[str, list[str]] = {}
    for action in actions:
        if action["mnemonic"] == "JoinSources":
            joined, *sources = (word for word in action["arguments"] if word.endswith(".cc"))
            parts[joined] = sources
    entries = []
    for action in actions:
        if action["mnemonic"] != "CppCompile":
            continue
        arguments = action["arguments"]
        compiled = arguments[arguments.index("-c") + 1]
        flags = _flags(arguments, sys.argv[1])
        entries += [
            {"directory": str(Path.cwd()), "file": source, "arguments": [*flags, "-c", source]}
            for source in parts.get(compiled, [compiled])
            if not source.startswith(("bazel-out/", "external/"))
        ]
    json.dump(entries, sys.stdout, indent=1)


if __name__ == "__main__":
    main()
