"""Banyan shares no symbol with the process that loads it.

OTHER_PYTHON names another interpreter for the tests that import PyTorch, such as one with conda's.
It needs NumPy and PyTorch alone, and the Python version that the wheel was built for.
"""

import os
import re
import struct
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

import banyan
from support import output_of

PACKAGE = Path(banyan.__file__).parent
PYTHON = os.environ.get("OTHER_PYTHON") or sys.executable

GLIBC = r"ld-linux-x86-64\.so\.2|lib(c|m|dl|rt|pthread|resolv)\.so\.\d"
# The start-up code and libstdc++ look for these hooks of profilers and of transactional memory.
HOOKS = r"__gmon_start__|__gcov_(dump|flush)|_ITM_\w+"
# A library that does not link to the part of glibc that has these names them without a version.
OPTIONAL_GLIBC = r"(__)?pthread_\w+|__cxa_(finalize|thread_atexit_impl)|getentropy|str(from|to)f128"


class Symbol(NamedTuple):
    name: str
    defined: bool
    weak: bool
    library: str | None  # The one whose version of the symbol a reference asks for.


class Elf:
    """What the loader reads of a 64-bit ELF file."""

    def __init__(self, path):
        self.name = path.name
        self._data = path.read_bytes()
        start, count = struct.unpack_from("<40xQ12xH", self._data)
        headers = struct.iter_unpack("<4xI16xQQI20x", self._data[start : start + 64 * count])
        self._sections = list(headers)
        dynsym, dynamic, versym, verneed = 11, 6, 0x6FFFFFFF, 0x6FFFFFFE
        self._strings = next(self._sections[s[3]][1] for s in self._sections if s[0] == dynsym)

        entries = struct.iter_unpack("<qQ", self._section(dynamic))
        self.needed = [self._string(value) for tag, value in entries if tag == 1]
        libraries = dict(self._versions(self._section(verneed)))
        versions = dict(enumerate(struct.iter_unpack("<H", self._section(versym))))
        self.symbols = []
        table = struct.iter_unpack("<IBxH16x", self._section(dynsym))
        for index, (name, info, section) in enumerate(table):
            if binding := info >> 4:
                library = libraries.get(versions.get(index, (0,))[0])
                self.symbols.append(Symbol(self._string(name), section != 0, binding == 2, library))

    def _section(self, kind):
        return b"".join(self._data[at : at + n] for k, at, n, _ in self._sections if k == kind)

    def _string(self, offset):
        start = self._strings + offset
        return self._data[start : self._data.index(0, start)].decode()

    def _versions(self, table):
        at = 0
        while table:
            count, file, version_at, step = struct.unpack_from("<2xHIII", table, at)
            for _ in range(count):
                index, version_step = struct.unpack_from("<6xH4xI", table, at + version_at)
                yield index, self._string(file)
                version_at += version_step
            if step == 0:
                return
            at += step


@pytest.fixture(scope="module")
def binaries():
    def is_elf(path):
        with path.open("rb") as file:
            return file.read(4) == b"\x7fELF"

    found = [Elf(path) for path in PACKAGE.rglob("*") if path.is_file() and is_elf(path)]
    stems = {elf.name.partition(".")[0] for elf in found}
    assert {"_native", "libbanyan", "banyan", "banyan-libgrpc"} <= stems
    return found


def test_every_export_has_a_name_of_banyans_own(binaries):
    leaks = {}
    for elf in binaries:
        stem = elf.name.partition(".")[0]
        allowed = {"_native": "PyInit__native", "libbanyan": r"banyan_\w+"}.get(stem, r"banyan\..+")
        exports = [symbol.name for symbol in elf.symbols if symbol.defined]
        assert exports or stem == "banyan", elf.name
        if names := [name for name in exports if not re.fullmatch(allowed, name)]:
            leaks[elf.name] = f"{len(names)}, such as {names[0]}"
    assert not leaks


def test_every_reference_is_to_banyan_or_glibc_or_python(binaries):
    def is_allowed(elf, symbol):
        return (
            symbol.name.startswith(("banyan.", "banyan_"))
            or re.fullmatch(GLIBC, symbol.library or "")
            or (symbol.weak and re.fullmatch(f"{HOOKS}|{OPTIONAL_GLIBC}", symbol.name))
            or (elf.name.startswith("_native.") and symbol.name.startswith(("Py", "_Py")))
        )

    strays = {}
    for elf in binaries:
        if names := [s.name for s in elf.symbols if not s.defined and not is_allowed(elf, s)]:
            strays[elf.name] = f"{len(names)}, such as {names[0]}"
    assert not strays


def test_every_needed_library_is_banyans_own_or_glibcs(binaries):
    own = {elf.name for elf in binaries if elf.name.startswith(("banyan-", "libbanyan."))}
    needed = {name for elf in binaries for name in elf.needed}
    assert "libc.so.6" in needed
    assert not {name for name in needed - own if not re.fullmatch(GLIBC, name)}


BESIDE_PYTORCH = """
import ctypes, io
import numpy as np
# Newer versions of PyTorch have these under no public name.
from torch.jit._serialization import load, save
from torch.jit._trace import trace

# PyTorch writes these integers to C++ streams.
assert repr(torch.device("cuda", 3)) == "device(type='cuda', index=3)"
try:
    torch.ones(2, 3) @ torch.ones(45, 6)
except RuntimeError as error:
    assert "(2x3 and 45x6)" in str(error), error
else:
    raise AssertionError("PyTorch threw nothing")

model, values, file = torch.nn.Linear(2, 2), torch.ones(2), io.BytesIO()
save(trace(model, values), file)
file.seek(0)
assert torch.equal(load(file)(values), model(values))
assert torch.compile(lambda x: x + 1, backend="aot_eager")(values).tolist() == [2, 2]

with banyan.join() as worker:
    worker.declare({"w": values}, banyan.Sgd(0.5))
    worker.pull("w", values)
    worker.push("w", np.full(2, 8, np.float32))
    worker.end_round().wait()

    # glibc unwinds an exiting thread with the host's libgcc_s.
    libc, thread, result = ctypes.CDLL(None), ctypes.c_ulong(), ctypes.c_void_p()
    assert libc.pthread_create(ctypes.byref(thread), None, libc.pthread_exit, 7) == 0
    assert libc.pthread_join(thread, ctypes.byref(result)) == 0 and result.value == 7
print(values.tolist())
"""


@pytest.mark.parametrize("modules", ["banyan, torch", "torch, banyan"])
def test_both_work_in_either_order_of_imports(spawn, tmp_path, modules):
    program = f"import {modules}\n{BESIDE_PYTORCH}"
    process = spawn(PYTHON, "-c", program, TORCHINDUCTOR_CACHE_DIR=str(tmp_path))
    assert output_of(process) == "[-3.0, -3.0]\n"
