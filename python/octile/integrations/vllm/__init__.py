"""The vLLM plug-in. Every vLLM process imports this file, so it imports nothing heavy itself."""

import os

from octile import __version__

SWITCH = "OCTILE_VLLM"
KNOWN_VLLM = "0.36"


def register() -> None:
    """The entry point in the group `vllm.general_plugins`."""
    switch = os.environ.get(SWITCH, "")
    if switch in ("", "0"):
        return
    if switch != "1":
        raise ValueError(f"{SWITCH} is {switch!r}; expected 1 or 0")

    import vllm

    # The plug-in derives from classes that change with each of vLLM's minor releases.
    if not vllm.__version__.startswith(f"{KNOWN_VLLM}."):
        raise RuntimeError(
            f"{SWITCH} is set, and vLLM is {vllm.__version__}; Octile {__version__} expects vLLM "
            f"{KNOWN_VLLM}. Install 'vllm=={KNOWN_VLLM}.*', or unset {SWITCH}"
        )

    from octile.integrations.vllm._config import install

    install()
