import asyncio
from types import SimpleNamespace

import pytest

from moorage.live.client import run_async

SHUT = RuntimeError("unable to perform operation on <TCPTransport>; the handler is closed")


@pytest.mark.parametrize(
    ("is_closing", "error", "is_logged"),
    [(True, OSError("reset"), False), (False, SHUT, False), (False, RuntimeError("other"), True)],
)
def test_an_error_on_a_connection_that_is_gone_is_no_news(caplog, is_closing, error, is_logged):
    async def report():
        transport = SimpleNamespace(is_closing=lambda: is_closing)
        asyncio.get_running_loop().call_exception_handler(
            {"message": "Fatal error on SSL protocol", "transport": transport, "exception": error}
        )

    run_async(report())

    assert ("Fatal error" in caplog.text) == is_logged
