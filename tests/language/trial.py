"""Tries one program: the compiler against the evaluator, and against itself under other names."""

import random
import re
from typing import NamedTuple

import numpy as np

from language import simulator
from language.evaluator import GPU_LOSS, SIMULATOR_LOSS, evaluate
from language.program import KERNEL, SPEC
from language.simulator import Compiled, CompilerError, RunError
from language.syntax import SpecError

RIGHT, REFUSED, UNDEFINED = "right", "refused", "undefined"
WRONG, RENAMING, REFERENCE = "wrong result", "renaming matters", "reference disagrees"
INTERNAL, FAULT, HANG, CRASH = "internal error", "fault in the run", "hang", "crash"

_LOCATED = re.compile(r"^.*\.oct:\d+:\d+: error: (.*)", re.MULTILINE)
# The second is how MLIR's verifier words a complaint.
_INTERNAL = re.compile(r"internal|'\w+\.[\w.]+' op |bug in Octile|failed to legalize")


class Options(NamedTuple):
    """What a trial does.

    Attributes:
        reference: Whether the compiler's own reference must accept the result too.
        twin_share: How often the renamed twin is run as well as compiled.
        device: Runs through PyTorch on this device, and not straight in the simulator.
    """

    reference: bool = False
    twin_share: float = 0.25
    device: str | None = None


class Outcome(NamedTuple):
    """`tally` counts the expected values: all, the exact ones, and those with no bound."""

    verdict: str
    detail: str = ""
    tally: tuple = (0, 0, 0)

    @property
    def is_failure(self):
        return self.verdict not in (RIGHT, REFUSED, UNDEFINED)


class _Failure(Exception):
    pass


def gist(message):
    """A message without its names, sizes and numbers, so that like ones can be counted together."""
    message = re.sub(r"(?<!\w)'[^']*'", "'_'", message)
    return re.sub(r"\b(\d+|[EKMN])\b", "#", message)


def try_program(program, seed, options):
    try:
        return _try(program, seed, options)
    except _Failure as failure:
        return Outcome(*failure.args)


def _compile(program):
    """The compiled kernel, or else the message that refuses it."""
    try:
        with simulator.written(program.files) as folder:
            return Compiled(program.text, program.fixed_sizes, KERNEL, folder / SPEC), None
    except CompilerError as error:
        located = _LOCATED.search(str(error))
        if located is None or _INTERNAL.search(str(error)):
            raise _Failure(INTERNAL, str(error).strip()[:1000]) from None
        return None, located[1]


def _run(compiled, kernel, program, seed, options):
    if compiled.tensor_names != list(kernel.tensors):
        raise _Failure(WRONG, f"the signature is {compiled.tensor_names}, not {[*kernel.tensors]}")
    buffers = simulator.place(kernel, program.data)
    try:
        if options.device is None:
            compiled.simulate(buffers, seed)
        else:
            from language import device  # PyTorch takes seconds to import.

            with simulator.written(program.files) as folder:
                device.run(folder / SPEC, kernel, program.fixed_sizes, buffers, options.device)
        return buffers, simulator.results(kernel, buffers)
    except RunError as error:
        raise _Failure(FAULT, str(error)[-1000:]) from None


def _compare(expected, results):
    for name, values in results.items():
        if mismatch := expected[name].mismatch(values):
            raise _Failure(WRONG, f"{name}: {mismatch}")


def _try(program, seed, options):
    kernel = program.kernel
    on_gpu = options.device not in (None, "cpu")
    try:
        loss = GPU_LOSS if on_gpu else SIMULATOR_LOSS
        expected = evaluate(kernel, program.sizes, program.data, loss)
    except SpecError as error:
        return Outcome(UNDEFINED, str(error))

    compiled, refusal = _compile(program)
    results = None
    if compiled is not None:
        buffers, results = _run(compiled, kernel, program, seed, options)
        _compare(expected, results)
        if options.reference:
            try:
                compiled.check(simulator.place(kernel, program.data), buffers, not on_gpu)
            except RunError as error:
                raise _Failure(REFERENCE, str(error)[-1000:]) from None

    source = random.Random(f"twin {seed}")
    runs_twin, twin = source.random() < options.twin_share, program.renamed(source)
    if twin.files != program.files:
        try:
            twin_compiled, twin_refusal = _compile(twin)
            if (first := _describe(compiled, refusal)) != (
                second := _describe(twin_compiled, twin_refusal)
            ):
                raise _Failure(f"first {first}", f"then {second}")
            if compiled is not None and runs_twin:
                _, twin_results = _run(twin_compiled, kernel, twin, seed, options)
                _compare(expected, twin_results)
                _compare_twins(expected, results, twin_results)
        except _Failure as failure:
            changed = [text for name, text in twin.files.items() if text != program.files[name]]
            renamed = "\n" + "".join(changed)
            raise _Failure(RENAMING, f"{', '.join(failure.args)}\nrenamed:{renamed}") from None

    if compiled is None:
        return Outcome(REFUSED, gist(refusal))
    return Outcome(
        RIGHT, "", tuple(map(sum, zip(*(x.tally() for x in expected.values()), strict=True)))
    )


def _describe(compiled, refusal):
    return f"refused: {gist(refusal)}" if compiled is None else f"{compiled.launches} launches"


def _compare_twins(expected, results, twin_results):
    """Even the last bits agree, unless the manual leaves the order of some writes open."""
    for name, values in results.items():
        if not expected[name].is_racy and not np.array_equal(values, twin_results[name], True):
            raise _Failure("different bits", name)
