"""Choosing devices, setting up the host for speed, and moving arrays between the two."""

from funcnet.runtime.devices import describe, release, select, setup, to_device, to_host, view

__all__ = ["describe", "release", "select", "setup", "to_device", "to_host", "view"]
