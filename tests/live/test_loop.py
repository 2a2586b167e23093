import asyncio
from types import SimpleNamespace

import pytest

from moorage.live.client import run_async


@pytest.mark.parametrize(("is_closed", "is_logged"), [(True, False), (False, True)])
def test_an_error_on_a_connection_that_is_gone_is_no_news(caplog, is_closed, is_logged):
    async def report():
        transport = SimpleNamespace(is_closing=lambda: is_closed)
        context = {"message": "Fatal error on SSL protocol", "transport": transport}
        asyncio.get_running_loop().call_exception_handler(context)

    run_async(report())

    assert ("Fatal error" in caplog.text) == is_logged
