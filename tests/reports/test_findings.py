import json

import pydantic
import pytest

from funcnet.reports.figures import Passage
from funcnet.reports.page import Findings


@pytest.mark.parametrize("key", ["figures", "figures"])
def test_figures_are_read_under_the_key_of_older_runs_too(key):
    adapter, saved = pydantic.TypeAdapter(Findings), [{"title": "A", "text": "b", "kind": "passage"}]
    found = adapter.validate_json(json.dumps({key: saved}))
    assert found.figures == [Passage("A", "b")]
    assert json.loads(adapter.dump_json(found))["figures"] == saved
