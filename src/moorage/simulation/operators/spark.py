"""SparkApplication's operator, and the driver that starts the executors."""

from dataclasses import replace

from moorage.simulation.operators import pods
from moorage.simulation.operators.scene import (
    SPARK_APP,
    Scene,
    phase_of,
)


def play_spark_application(scene: Scene) -> None:
    if scene.has_ended or scene.is_suspended:
        pods.stop_pods(scene, keeps_finished=scene.has_ended)
        if not scene.has_ended:
            scene.report({"applicationState": {"state": "SUSPENDED"}})
        return
    members, (driver, executor) = pods.members(scene), scene.layout.pod_sets
    phase = next(map(phase_of, members[driver.name]), "")
    states = {"Succeeded": "COMPLETED", "Failed": "FAILED", "Running": "RUNNING"}
    scene.report({"applicationState": {"state": states.get(phase, "SUBMITTED")}})
    if phase in ("Succeeded", "Failed"):
        return
    own = pods.labelled({SPARK_APP: scene.name}) | {"spec": {"restartPolicy": "Never"}}
    pods.fill(scene, driver, members[driver.name], lambda _: f"{scene.name}-driver", own)
    wanted = executor if phase == "Running" else replace(executor, count=0)
    name = f"{scene.name}-exec"
    pods.fill(scene, wanted, members[executor.name], lambda rank: f"{name}-{rank + 1}", own)
