import shutil

import pytest
from harness import Machine


@pytest.fixture
def machine(tmp_path):
    yield Machine(tmp_path)
    shutil.rmtree(tmp_path / "traces", ignore_errors=True)
