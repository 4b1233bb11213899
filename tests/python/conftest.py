"""Fixtures for the Python tests."""

import pytest

pytest.register_assert_rewrite("command", "background")


@pytest.fixture(autouse=True)
def in_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
