"""Holds a job's options, and converts them for the library and for daemons."""

import os
from collections.abc import Mapping
from pathlib import Path

from banyan import _native
from banyan._errors import InvalidArgumentError
from banyan._keywords import Options

PROGRAM = str(Path(__file__).parent / "_installed/bin/banyan")


class Settings:
    """Settings are an immutable set of options, held as text."""

    def __init__(self, given: Mapping[str, object]) -> None:
        self.given = {name: str(value) for name, value in given.items() if value is not None}
        for name, text in self.given.items():
            if "\0" in text:
                raise InvalidArgumentError(f"{name} must not hold a NUL character")

    @classmethod
    def of(cls, options: Options) -> "Settings":
        for name in options:
            if name not in Options.__annotations__:
                raise TypeError(f"{name!r} is none of Banyan's options")
        return cls(options)

    def __or__(self, changes: Mapping[str, object]) -> "Settings":
        return Settings({**self.given, **changes})

    def text(self, name: str) -> str:
        """Returns the option as given, or else from Banyan's or the launcher's variable, or ""."""
        return self.given.get(name) or os.fsdecode(_native.setting(name.replace("_", "-")))

    def number(self, name: str, default: float) -> float:
        text = self.text(name)
        try:
            return float(text) if text else default
        except ValueError:
            raise InvalidArgumentError(f"{name} must be a number, not {text!r}") from None

    def count(self, name: str, default: int) -> int:
        text = self.text(name) or str(default)
        if not text.strip().isdecimal():
            raise InvalidArgumentError(f"{name} must be a whole number from 0, not {text!r}")
        return int(text)

    @property
    def job(self) -> str:
        return self.text("job") or "default"

    @property
    def node(self) -> str:
        return self.text("node") or os.uname().nodename

    @property
    def timeout(self) -> float:
        return self.number("timeout", 300)

    @property
    def elastic(self) -> bool:
        """Whether a rank may have to go on without another."""
        workers = self.count("workers", 1)
        return self.count("min_workers", workers) < workers or self.relaxation != ""

    @property
    def lossy(self) -> bool:
        return self.text("compression") not in ("", "none", "lossless")

    @property
    def may_skip(self) -> bool:
        """Whether a round may leave out a rank that is only slow."""
        return self.relaxation not in ("", "staleness")

    @property
    def relaxation(self) -> str:
        """The name of the option that lets a worker go on without the slowest, or else ""."""
        workers = self.count("workers", 1)
        asked = {
            "staleness": self.count("staleness", 0) > 0,
            "quorum": self.count("quorum", workers) < workers,
            "deadline": self.number("deadline", 0) > 0,
            "asynchronous": self.text("asynchronous").lower() in ("1", "true", "t", "yes", "y"),
        }
        return next((name for name, on in asked.items() if on), "")

    def for_library(self) -> list[str]:
        return [
            each for name, text in self.given.items() for each in (name.replace("_", "-"), text)
        ]

    def as_variables(self) -> dict[str, str]:
        return {f"BANYAN_{name.upper()}": text for name, text in self.given.items()}
