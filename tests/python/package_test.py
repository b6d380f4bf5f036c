import re
import tomllib

from support import EXAMPLES


def test_the_oldest_environment_has_the_lowest_versions_that_the_package_declares():
    project = tomllib.loads((EXAMPLES.parent / "pyproject.toml").read_text())["project"]
    declared = " ".join([*project["dependencies"], *project["optional-dependencies"]["torch"]])
    tested = (EXAMPLES.parent / "third_party/pypi/oldest.txt").read_text().splitlines()
    for name in ("torch", "safetensors"):
        lowest = re.search(rf"{name}>=(\S+)", declared)[1]
        assert f"{name}=={lowest}.0" in tested
