"""Has Hatchling build the library, the command and the extension, and put them in the wheel."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class BuildHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        editable = version == "editable"
        self._scratch = Path(tempfile.mkdtemp(prefix="banyan-wheel-"))
        # An editable install imports from the checkout, where Git ignores the compiled parts.
        stage = root / "python/banyan" if editable else self._scratch
        # pip's own variables would lead the build's Python astray.
        variables = {
            name: text for name, text in os.environ.items() if not name.startswith("PYTHON")
        }
        variables["BANYAN_PYTHON"] = os.path.realpath(sys.executable)
        built_before = (root / "bazel-out").exists()
        try:
            subprocess.run([root / "tools/stage-python", stage], env=variables, check=True)
        finally:
            # pip builds in a copy that it then removes, and Bazel would keep its outputs.
            if not built_before and not editable:
                subprocess.run(
                    [root / "tools/bazel", "clean", "--expunge"], env=variables, check=False
                )
        extension = f"banyan/_native{sysconfig.get_config_var('EXT_SUFFIX')}"
        if not editable:
            build_data["force_include"] |= {
                str(stage / "_native.so"): extension,
                str(stage / "_installed"): "banyan/_installed",
            }
        python = f"cp{sys.version_info.major}{sys.version_info.minor}"
        build_data["tag"] = f"{python}-{python}{sys.abiflags}-manylinux_2_28_x86_64"
        build_data["pure_python"] = False

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        shutil.rmtree(self._scratch)
