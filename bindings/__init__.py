"""Decides which agent and model answer whom. Nothing here does I/O."""

from trunkline.bindings.delivery import DeliveryId, SessionId
from trunkline.bindings.errors import BindingError, ConfigError, TrunklineError, Unavailable

__all__ = [
    "BindingError",
    "ConfigError",
    "DeliveryId",
    "SessionId",
    "TrunklineError",
    "Unavailable",
]
