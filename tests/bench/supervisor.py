"""Runs work in child processes, so that a kernel that hangs or faults costs only its own result."""

import multiprocessing
import multiprocessing.connection
import multiprocessing.forkserver
import time

# The server has imported PyTorch but never touches CUDA, so its children start at once.
CONTEXT = multiprocessing.get_context("forkserver")
PATIENCE = 120
"""The seconds allowed to a step that may start CUDA or run a compiler."""


def start_server():
    CONTEXT.set_forkserver_preload(["torch", "octile.deep_gemm", "deep_gemm"])
    multiprocessing.forkserver.ensure_running()


class Failure(Exception):
    """A child hung or died. `culprit` is what it last said it was running, if anything."""

    def __init__(self, culprit, reason):
        super().__init__(reason)
        self.culprit = culprit


def describe(error):
    return f"{type(error).__name__}: {str(error).strip()[:600]}"


def _serve(connection):
    def announce(culprit=None, seconds=PATIENCE):
        connection.send(("step", (culprit, seconds)))

    while True:
        function, arguments = connection.recv()
        try:
            connection.send(("result", function(announce, *arguments)))
        except Exception as error:
            connection.send(("error", describe(error)))


class Worker:
    """A child process. A new one takes its place after a failure."""

    def __init__(self):
        self._process = None

    def submit(self, function, *arguments):
        """Starts `function(announce, *arguments)`, which announces each step and its time limit."""
        if self._process is None:
            self.connection, theirs = CONTEXT.Pipe()
            self._process = CONTEXT.Process(target=_serve, args=(theirs,))
            self._process.start()
            theirs.close()
        self.connection.send((function, arguments))

    def result(self):
        culprit, seconds = None, PATIENCE
        try:
            while self.connection.poll(seconds):
                kind, message = self.connection.recv()
                if kind == "result":
                    return message
                if kind == "error":
                    break
                culprit, seconds = message
            else:
                message = f"hung for {seconds:g} s"
        except (EOFError, ConnectionError):
            message = "ended its process"
        self.stop()  # After a fault, a process's CUDA context is of no more use.
        raise Failure(culprit, message)

    def stop(self):
        if self._process is not None:
            self._process.kill()
            self._process.join(PATIENCE)
            self._process = None


def in_parallel(function, items, width, deadline, *, reuse):
    """Yields each item with its result or its Failure, in the order in which they finish."""
    waiting, idle, busy = list(items), [Worker() for _ in range(width)], {}
    try:
        while waiting or busy:
            while waiting and idle:
                worker, item = idle.pop(), waiting.pop(0)
                worker.submit(function, item)
                busy[worker.connection] = worker, item
            seconds = min(PATIENCE, deadline - time.monotonic())
            ready = seconds > 0 and multiprocessing.connection.wait(list(busy), seconds)
            if not ready:
                for item in [item for _, item in busy.values()] + waiting:
                    yield item, Failure(None, "did not finish in time")
                return
            for connection in ready:
                worker, item = busy.pop(connection)
                idle.append(worker)
                try:
                    yield item, worker.result()
                except Failure as failure:
                    yield item, failure
                if not reuse:
                    worker.stop()
    finally:
        for worker in idle + [worker for worker, _ in busy.values()]:
            worker.stop()
