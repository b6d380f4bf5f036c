"""Prints python/banyan/_keywords.py, from the table of options. tools/lint runs it."""

import re
from pathlib import Path

_TABLE = Path(__file__).parents[1] / "include/banyan/options.h"
_ROW = re.compile(r'(?:OWN|JOB|MODE)\(\w+, ([\w:]+), "([a-z-]+)", \w+, (\w*)')
_TYPES = {"std::string": "str", "int": "int", "double": "float", "bool": "bool"}
_HEAD = '''"""The keywords of Banyan's options. `tools/lint --fix` writes this file."""

from typing import TypedDict


class Options(TypedDict, total=False):
    """The flags of `banyan worker bench --help`. One that is not given comes from its variable."""
'''


def main() -> None:
    print(_HEAD)
    for cpp_type, name, syntax in _ROW.findall(re.sub(r"[\\\s]+", " ", _TABLE.read_text())):
        python_type = "int | str" if syntax == "Size" else _TYPES[cpp_type]
        print(f"    {name.replace('-', '_')}: {python_type}")


if __name__ == "__main__":
    main()
