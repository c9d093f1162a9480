"""The process-wide settings that steer compiling and launching."""

import atexit
import functools
import os
import warnings
from pathlib import Path
from typing import Any, NamedTuple

from octile._core._checks import INT32_MAX, check_integer, expect
from octile._core._native import TARGETS, Tuning


class Settings(NamedTuple):
    batch_invariant: bool = False
    dependent_launch: bool = True
    max_sms: int = 0
    schedule: str | None = None
    tuning: Tuning | None = None
    target: str | None = None


def _checked_target(name: str, target: str | None) -> str | None:
    if target not in (None, *TARGETS):
        raise ValueError(f"{name} is {target!r}; expected {' or '.join(map(repr, TARGETS))}")
    return target


@functools.cache
def _tuning_of(path: str, contents: bytes) -> Tuning:
    """Kernels are kept for each of these objects, so a file that has not changed keeps its own."""
    return Tuning(path)


def _load_tuning(path: str | os.PathLike[str]) -> Tuning:
    return _tuning_of(os.fspath(path), Path(path).read_bytes())


@atexit.register
def _report_unmatched_entries() -> None:
    """Only once a tuning file is done with is it known that no kernel will match an entry."""
    if current.tuning is not None and (unmatched := current.tuning.unmatched()):
        warnings.warn(unmatched.rstrip(), stacklevel=1)


def _restore(settings: Settings) -> None:
    global current
    try:
        if settings.tuning is not current.tuning:
            _report_unmatched_entries()
    finally:
        current = settings


def _from_environment() -> Settings:
    tuning = os.environ.get("OCTILE_TUNING")
    return Settings(
        batch_invariant=os.environ.get("OCTILE_BATCH_INVARIANT", "") not in ("", "0"),
        dependent_launch=os.environ.get("OCTILE_DEPENDENT_LAUNCH") != "0",
        tuning=_load_tuning(tuning) if tuning else None,
        target=_checked_target("OCTILE_TARGET", os.environ.get("OCTILE_TARGET") or None),
    )


current = _from_environment()


class configure:
    """Changes settings for the whole process. In a `with` statement, restores them at its end.

    Args:
        batch_invariant: Gives a row of the output the same bits, however many rows there are.
        dependent_launch: Lets a kernel start while the stream's previous one still runs.
        max_sms: Occupies at most this many SMs; 0 for all of them.
        schedule: Directives that replace the schedule of every ready function; None for none.
        target: "sm_90a" or "sm_89" to compile for; None for the one that suits the device.
        tuning: The path of a file that `octile tune` wrote; None for none.
    """

    _TYPES: dict[str, tuple[type, ...]] = {  # noqa: RUF012
        "batch_invariant": (bool,),
        "dependent_launch": (bool,),
        "max_sms": (int,),
        "schedule": (str, type(None)),
        "target": (str, type(None)),
        "tuning": (str, os.PathLike, type(None)),
    }

    def __init__(self, **changes: Any) -> None:
        global current
        for name, value in changes.items():
            if name not in self._TYPES:
                raise TypeError(f"there is no setting {name!r}; expected {', '.join(self._TYPES)}")
            expect(name, value, self._TYPES[name])
        check_integer("max_sms", changes.get("max_sms", 0), 0, INT32_MAX)
        _checked_target("target", changes.get("target"))
        if changes.get("tuning") is not None:
            changes["tuning"] = _load_tuning(changes["tuning"])
        self._previous = current
        current = current._replace(**changes)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        _restore(self._previous)
