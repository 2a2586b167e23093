import os
from pathlib import Path

import pytest

import moorage
from tests.support.auditor import audit_history

FOLDER = os.environ.get("MOORAGE_TRACES")


@pytest.mark.slow
@pytest.mark.skipif(not FOLDER, reason="set MOORAGE_TRACES to the folder of the openb CSV files")
def test_the_real_trace_is_replayed_and_no_promise_is_broken():
    names = ("openb_node_list_all_node.csv", "openb_pod_list_default.csv")

    result = moorage.simulate([Path(FOLDER, name) for name in names])

    assert (len(result.placed), result.pending) == (8152, {})
    assert audit_history(result.objects) == []
