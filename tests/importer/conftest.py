from tests.cli.conftest import moorage  # noqa: F401
