"""Calls one plugin's step: at once, or through the driver if it is `async`."""

import inspect
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from moorage.binder.member import Member
from moorage.binder.pipeline import Step
from moorage.cluster.tasks import Task
from moorage.kube.writes import Api, Call, Result
from moorage.placement.contracts import SUCCESS, Code, Status, as_status, ask

current_api: ContextVar[Api] = ContextVar("current_api")


def call(member: Member, point: str, step: Step, if_skipped: Status = SUCCESS) -> Task[Status]:
    name, method = step
    if not inspect.iscoroutinefunction(method):
        return ask(name, method, *member.arguments)
    outcome = yield _as_write(member, point, name, method)
    if outcome.result is Result.DONE:
        return as_status(name, outcome.returned)
    if outcome.result is Result.SKIPPED:
        return if_skipped
    return Status(Code.ERROR, outcome.message, plugin=name)


def as_error(point: str, status: Status) -> Status:
    cause = status.message or f"answered {status.code.value}"
    return Status(
        Code.ERROR, f'running {point} plugin "{status.plugin}": {cause}', 0, status.plugin
    )


def _as_write(member: Member, point: str, name: str, method: Callable[..., Any]) -> Call:
    arguments = member.arguments

    async def run(api: Api) -> object:
        token = current_api.set(api)
        try:
            return await method(*arguments)
        finally:
            current_api.reset(token)

    return Call(member.ref, name, point, run)
