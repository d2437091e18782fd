"""Tests on real components skip where the component is missing, except in CI, which installs them all."""

import importlib.util
import os

import pytest


def need(present, what):
    if present:
        return
    if os.environ.get("CI"):
        pytest.fail(f"{what} is missing, and CI must have it")
    pytest.skip(f"needs {what}; .ci/run sets it up", allow_module_level=True)


def need_module(name):
    need(importlib.util.find_spec(name), f"the Python package {name}")
