"""Checks of a Python model for what would otherwise give a wrong answer in silence."""
