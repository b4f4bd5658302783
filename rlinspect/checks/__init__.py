"""Checks for the classic silent bugs: pure functions of the record, which point at steps."""

from .checker import CODES, Checker
from .finding import Finding, Findings

__all__ = ["CODES", "Checker", "Finding", "Findings"]
