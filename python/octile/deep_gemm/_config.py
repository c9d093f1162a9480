"""DeepGEMM's global switches, as views of Octile's settings."""

from octile._core import _devices, _settings
from octile._core._checks import check_integer
from octile._core._settings import configure

_SIMULATED_SMS = 132
_tensor_core_share = 100


def _device_sms() -> int:
    device = _devices.resolve(None)
    return _devices.query(device.index)[1] if device.type == "cuda" else _SIMULATED_SMS


def get_num_sms() -> int:
    """The most SMs that a kernel may occupy."""
    return _settings.current.max_sms or _device_sms()


def set_num_sms(new_num_sms: int) -> None:
    """Caps the SMs that kernels occupy, or lifts the cap if given 0. Nothing is recompiled."""
    total = _device_sms()
    check_integer("new_num_sms", new_num_sms, 0, total)
    configure(max_sms=0 if new_num_sms == total else new_num_sms)


def get_pdl() -> bool:
    """Whether dependent launch is on. Unlike DeepGEMM's, it is by default."""
    return _settings.current.dependent_launch


def set_pdl(new_enable_pdl: bool) -> None:
    configure(dependent_launch=bool(new_enable_pdl))


def get_tc_util() -> int:
    return _tensor_core_share


def set_tc_util(new_tc_util: int) -> None:
    """Only remembers the value: DeepGEMM throttles none of its Hopper kernels either."""
    global _tensor_core_share
    check_integer("new_tc_util", new_tc_util, 0, 100)
    _tensor_core_share = new_tc_util or 100
