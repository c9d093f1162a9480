"""A long-lived process that runs trials, and is replaced when it hangs or dies."""

import os
import pickle
import select
import signal
import subprocess
import sys
import tempfile

from language.trial import CRASH, FAULT, HANG, INTERNAL, Outcome, try_program

_CHILD = "from language.workers import serve; serve()"


class Worker:
    def __init__(self, options, timeout):
        self.options, self.timeout = options, timeout
        self._process = None

    def _start(self):
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the process)
        self._process = subprocess.Popen(
            [sys.executable, "-c", _CHILD],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"},
        )

    def stop(self):
        """Gives the end of what the process printed."""
        if self._process is None:
            return ""
        with self._process as process, self._errors as errors:
            self._process = None
            process.kill()
            errors.seek(0)
            return errors.read().decode(errors="replace")[-2000:]

    def try_program(self, program, seed):
        if self._process is None:
            self._start()
        process, timeout = self._process, self.timeout
        try:
            pickle.dump((program, seed, self.options), process.stdin)
            process.stdin.flush()
            if not select.select([process.stdout], [], [], timeout)[0]:
                self.stop()
                return Outcome(HANG, f"no answer in {timeout:g} s")
            outcome = pickle.load(process.stdout)
        except (EOFError, BrokenPipeError):
            code = process.wait()
            cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
            return Outcome(CRASH, f"{cause}\n{self.stop()}")
        # The compiler frees nothing after an internal fault, and a fault on a GPU spoils a process.
        if outcome.verdict in (INTERNAL, FAULT):
            self.stop()
        return outcome


def serve():
    # Whatever else prints must not end up among the answers.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    while sys.stdin.buffer.peek(1):
        pickle.dump(try_program(*pickle.load(sys.stdin.buffer)), answers)
        answers.flush()
