import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest
from workplace import Workplace


@pytest.fixture(params=["private", "brokered"])
def view(request: pytest.FixtureRequest) -> str:
    """A test runs in both views, unless it parametrizes `view` itself."""
    return str(request.param)


@pytest.fixture
def place(view: str) -> Iterator[Workplace]:
    # Not in /tmp, of which a call gets its own.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as root:
        place = Workplace(Path(root), view)
        plan = place.skillcage("explain", "job", "-c", "true", "--format", "json")
        assert json.loads(plan.stdout)["sandbox"]["view"] == view, "see `skillcage doctor`"
        yield place
