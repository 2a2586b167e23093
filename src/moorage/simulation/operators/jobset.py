"""JobSet's operator, and Kubeflow Trainer, which makes a JobSet."""

from collections import Counter

from moorage.job_kinds import trainer
from moorage.job_kinds.jobset import LABEL, JobSetSpec, ReplicatedJob
from moorage.job_kinds.paths import at, nested, overlaid
from moorage.kube.conditions import Condition
from moorage.kube.decode import from_dict
from moorage.kube.job import Job
from moorage.kube.job_objects import JobSet
from moorage.kube.meta import Json
from moorage.kube.pod_group import PluginsGroup, VolcanoGroup
from moorage.simulation.merging import dig, filled
from moorage.simulation.operators.pods import keep_group, labelled
from moorage.simulation.operators.scene import Child, Scene, is_leaving, number_at, true_condition

_ATTEMPT = f"{LABEL}restart-attempt"
_STATES = ("ready", "succeeded", "failed", "active", "suspended")
_JOB_DEFAULTS = {"completionMode": "Indexed", "template": {"spec": {"restartPolicy": "OnFailure"}}}


def play_job_set(scene: Scene) -> None:
    spec = from_dict(JobSetSpec, scene.spec)
    if not scene.has_ended:
        attempt = str(number_at(scene.status, "restarts"))
        jobs = {}
        for job in scene.all_of(Job.KIND):
            if job.view.metadata.labels.get(_ATTEMPT, attempt) != attempt:
                scene.delete(job)
            elif not is_leaving(job):
                jobs[job.view.metadata.name] = job
        tallies = {step.name: _tally(scene, step, jobs) for step in spec.replicated_jobs}
        states = [{"name": name} | {s: of[s] for s in _STATES} for name, of in tallies.items()]
        scene.report({"replicatedJobsStatus": states, "restarts": int(attempt)})
        if not _has_come_to_an_end(scene, spec, tallies):
            scene.show_suspension()
            for index, step in enumerate(spec.replicated_jobs):
                _keep_jobs(scene, step, jobs, may_make=_is_due(spec, index, tallies))
            return
    scene.delete(*(job for job in scene.all_of(Job.KIND) if not _end_of(job)))


def _end_of(job: Child) -> str:
    if true_condition(job, "Complete"):
        return "succeeded"
    return "failed" if true_condition(job, "Failed") else ""


def _tally(scene: Scene, step: ReplicatedJob, jobs: dict[str, Child]) -> Counter[str]:
    tally: Counter[str] = Counter()
    for job in filter(None, (jobs.get(_name(scene, step, i)) for i in range(step.replicas))):
        if end := _end_of(job):
            tally[end] += 1
            continue
        spec, status = job.body["spec"], job.body.get("status")
        width = spec.get("parallelism", 1)
        is_up = number_at(status, "ready") + number_at(status, "succeeded")
        tally["ready"] += is_up >= min(width, spec.get("completions", width))
        tally["active"] += number_at(status, "active") > 0
        tally["suspended"] += bool(spec.get("suspend"))
    return tally


def _has_come_to_an_end(scene: Scene, spec: JobSetSpec, tallies: dict[str, Counter[str]]) -> bool:
    """Write the JobSet's end, or its restart, if its Jobs have come to either."""
    if failed := next((name for name, tally in tallies.items() if tally["failed"]), None):
        if (restarts := scene.status["restarts"]) < spec.failure_policy.max_restarts:
            scene.report({"restarts": restarts + 1})
            scene.delete(*scene.all_of(Job.KIND))
            return True
        end = Condition("Failed", "True", "FailedJobs", f"a Job of {failed} has failed")
    else:
        policy = spec.success_policy
        targets = policy.target_replicated_jobs or tallies
        steps = [each for each in spec.replicated_jobs if each.name in targets]
        needed = 1 if policy.operator == "Any" else sum(each.replicas for each in steps)
        if sum(tallies[each.name]["succeeded"] for each in steps) < max(1, needed):
            return False
        end = Condition("Completed", "True", "AllJobsCompleted", "its Jobs have completed")
    scene.set_condition(end)
    scene.report({"terminalState": end.type})
    return True


def _is_due(spec: JobSetSpec, index: int, tallies: dict[str, Counter[str]]) -> bool:
    steps = spec.replicated_jobs
    awaited = {each.name: each.status for each in steps[index].depends_on}
    if spec.is_in_order:
        awaited = {each.name: "Ready" for each in steps[:index]}
    return all(
        tallies[each.name]["succeeded"] + tallies[each.name]["ready"] * (state == "Ready")
        >= each.replicas
        for each in steps[:index]
        if (state := awaited.get(each.name))
    )


def _name(scene: Scene, step: ReplicatedJob, index: int) -> str:
    return f"{scene.name}-{step.name}-{index}"


def _keep_jobs(
    scene: Scene, step: ReplicatedJob, jobs: dict[str, Child], *, may_make: bool
) -> None:
    for index in range(step.replicas):
        name = _name(scene, step, index)
        if (job := jobs.get(name)) is None:
            if may_make and scene.child(Job.KIND, name) is None:
                scene.create(Job.KIND, name, _job(scene, step, index))
        elif bool(job.body["spec"].get("suspend")) != scene.is_suspended and not _end_of(job):
            if scene.is_suspended or _is_steered_alike(job, step):
                scene.patch(job, {"spec": {"suspend": scene.is_suspended}})
            else:
                # The API server lets a template change only before its Job has ever started.
                scene.delete(job)


def _is_steered_alike(job: Child, step: ReplicatedJob) -> bool:
    own, given = (dig(each, "spec", "template", "spec") for each in (job.body, step.template))
    fields = ("nodeSelector", "tolerations", "schedulingGates")
    return all((own.get(each) or None) == (given.get(each) or None) for each in fields)


def _job(scene: Scene, step: ReplicatedJob, index: int) -> Json:
    labels = {
        f"{LABEL}jobset-name": scene.name,
        f"{LABEL}replicatedjob-name": step.name,
        f"{LABEL}replicatedjob-replicas": str(step.replicas),
        f"{LABEL}job-index": str(index),
        _ATTEMPT: str(scene.status["restarts"]),
    }
    spec = filled(step.template["spec"], _JOB_DEFAULTS)
    if spec["completionMode"] == "Indexed":
        spec.setdefault("completions", spec.get("parallelism", 1))
    added = {"spec": {"suspend": scene.is_suspended, "template": labelled(labels)}}
    return dict(overlaid({**step.template, "spec": spec}, labelled(labels) | added))


def play_train_job(scene: Scene) -> None:
    if scene.has_ended:
        return
    scene.show_suspension()
    if (made := scene.child(JobSet.KIND, scene.name)) is None:
        _make_job_set(scene)
        return
    changes: Json = {"suspend": scene.is_suspended}
    if made.body["spec"].get("suspend"):
        template = {"spec": made.body["spec"]}
        for patch in scene.spec.get("runtimePatches") or ():
            template = overlaid(template, at(patch, "trainingRuntimeSpec", "template") or {})
        changes["replicatedJobs"] = template["spec"]["replicatedJobs"]
    scene.patch(made, {"spec": changes})
    scene.report({"jobsStatus": dig(made.body, "status", "replicatedJobsStatus")})
    for theirs, ours in (("Completed", "Complete"), ("Failed", "Failed")):
        if end := true_condition(made, theirs):
            reason, message = str(end.get("reason") or theirs), str(end.get("message") or "")
            scene.set_condition(Condition(ours, "True", reason, message))


def _make_job_set(scene: Scene) -> None:
    runtime = trainer.runtime_of(scene.job, scene.lookup) or {}
    job_set = trainer.job_set_of(scene.job, runtime)
    steps = job_set["spec"]["replicatedJobs"]
    for policy, type_ in (("coscheduling", PluginsGroup), ("volcano", VolcanoGroup)):
        if dig(runtime, "podGroupPolicy", policy) is not None:
            least = sum(each.count for each in scene.layout.pod_sets)
            mark = nested(
                ("template", "spec", "template"), keep_group(scene, type_, scene.name, least)
            )
            steps = [overlaid(each, mark) for each in steps]
    spec = {**job_set["spec"], "replicatedJobs": steps, "suspend": scene.is_suspended}
    scene.create(JobSet.KIND, scene.name, {**job_set, "spec": spec})
