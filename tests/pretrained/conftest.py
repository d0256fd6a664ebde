import functools

import pytest

from tests.pretrained import tiny as models


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """From a name in `tiny.MODELS` to its folder and PyTorch's model."""

    @functools.cache
    def made(name):
        return (folder := tmp_path_factory.mktemp(name)), models.save(name, folder)

    return made
