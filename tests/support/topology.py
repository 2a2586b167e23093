"""Nodes in racks, the trees of each dialect, and jobs that ask for them."""

from tests.support import builders as b
from tests.support import kueue as k

LEVELS = ("block", "rack", b.HOSTNAME)


def racks(**hosts):
    """`b1_r2=[4, 2]` makes the nodes b1-r2-0 and b1-r2-1, with so many CPUs."""
    return [
        b.node(
            f"{name.replace('_', '-')}-{n}",
            cpu=cpu,
            labels=dict(zip(LEVELS, name.split("_"), strict=False)),
        )
        for name, cpus in hosts.items()
        for n, cpu in enumerate(cpus)
    ]


def tree(levels=LEVELS, api_version=k.V2):
    spec = {"levels": [{"nodeLabel": each} for each in levels]}
    return b.manifest(api_version, "Topology", "dc", spec=spec)


def team(levels=LEVELS, cpu=1000, **spec):
    """A queue whose one flavor has the tree."""
    flavor = k.flavor("racked", topologyName="dc", nodeLabels={})
    return [tree(levels), flavor, *k.queue(groups=[k.group(racked=cpu)], **spec)]


def asking(required=None, preferred=None, slices=None, **more):
    """A pod template's annotations. `slices` is a level and a size."""
    notes = {"required-topology": required, "preferred-topology": preferred}
    if slices:
        notes |= {"slice-required-topology": slices[0], "slice-size": str(slices[1])}
    notes |= {key.replace("_", "-"): value for key, value in more.items()}
    return {f"{k.K}podset-{key}": value for key, value in notes.items() if value}


def indexed(name, count, annotations=None, cpu=1, **rest):
    job = k.job(name, cpu, parallelism=count, annotations=annotations, **rest)
    job["spec"]["completionMode"] = "Indexed"
    return job


def job_set(name, jobs, size, annotations=None, own=None):
    """`annotations` are its pods', and `own` the JobSet's."""
    template = b.template(
        cpu=1, labels={"app": name}, annotations=annotations, restartPolicy="Never"
    )
    spec = {"parallelism": size, "completions": size, "backoffLimit": 6, "template": template}
    step = {"name": "work", "replicas": jobs, "template": {"spec": spec}}
    return b.manifest(
        "jobset.x-k8s.io/v1alpha2",
        "JobSet",
        name,
        namespace="default",
        labels={f"{k.K}queue-name": "team"},
        annotations=own,
        spec={"suspend": True, "replicatedJobs": [step]},
    )


def by_rank(state, app):
    """The nodes of the bound pods, in the order of their Jobs and completion indexes."""
    keys = ("jobset.sigs.k8s.io/job-index", "batch.kubernetes.io/job-completion-index")
    return [
        node
        for _, node in sorted(
            ([int(pod["metadata"]["labels"].get(key, 0)) for key in keys], pod["spec"]["nodeName"])
            for pod in state.items("Pod", f"app={app}")
            if pod["spec"].get("nodeName") and pod["status"]["phase"] != "Failed"
        )
    ]
