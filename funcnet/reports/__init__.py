"""What a model computes and how its training went, laid out for people to read."""

from funcnet.reports.inspection import Inspection, inspect

__all__ = ["Inspection", "inspect"]
