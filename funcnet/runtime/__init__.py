"""Devices, hosts, precision, memory and caches."""
