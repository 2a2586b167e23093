import pytest

from moorage.kube.errors import InputError
from tests.binder.support import Scripted, configuration
from tests.support.builders import ZONE, manifest, node, pod, taint
from tests.support.by_hand import ByHand

MOST = {"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}}


def fit(**args):
    return {"pluginConfig": [{"name": "NodeResourcesFit", "args": args}]}


@pytest.mark.parametrize(
    ("profile", "told"),
    [
        (
            {"plugins": {"score": {"enabled": [{"name": "NodeAfinity"}]}}},
            "did you mean NodeAffinity?",
        ),
        ({"plugins": {"score": {"disabled": [{"name": "ImageLocalty"}]}}}, "mean ImageLocality?"),
        ({"plugins": {"scores": {}}}, "profiles[0].plugins: 'scores' is no extension point"),
        ({"plugins": {"permit": {"enabled": [{"name": "A"}]}}}, "A has no permit method"),
        ({"plugins": {"bind": {"disabled": [{"name": "*"}]}}}, "enable DefaultBinder"),
        ({"plugin": {}}, "profiles[0]: plugin is not a known field"),
        ({"pluginConfig": [{"name": "NodeResourceFit", "args": {}}]}, "mean NodeResourcesFit?"),
        (fit(scoringStrategy={"type": "Most"}), "[NodeResourcesFit].args.scoringStrategy.type"),
        (fit(scoringStrategy={"type": "RequestedToCapacityRatio"}), "by rising utilization"),
    ],
)
def test_a_mistake_stops_the_start_and_is_named(profile, told):
    with pytest.raises(InputError, match=r"config\.yaml") as error:
        ByHand(configuration(**profile), plugins={"A": Scripted("A", [], reserve=None)})

    assert told in str(error.value)


def test_extenders_are_refused_not_ignored():
    with pytest.raises(InputError, match="extenders"):
        ByHand(configuration() | {"extenders": [{"urlPrefix": "http://localhost"}]})


def test_each_scheduler_name_gets_its_profile():
    config = configuration(schedulerName="packer", pluginConfig=[MOST])
    busy = (node("a"), node("b"), pod("running", cpu=2, memory="8Gi", on="b"))
    pods = [pod(name, cpu=1, memory="4Gi", schedulerName=name) for name in ("packer", "moorage")]
    world = ByHand(config, *busy, *pods, pod("theirs"), scheduler_names=frozenset({"moorage"}))

    assert world.settle() == {"packer": "b", "moorage": "a"}


def test_a_weight_or_a_disabled_plugin_changes_the_choice():
    nodes = (node("roomy", taints=[taint("spot", effect="PreferNoSchedule")]), node("full"))
    pods = (pod("running", cpu=3, memory="12Gi", on="full"), pod("p", cpu="100m", memory="400Mi"))

    def chosen(**score):
        return ByHand(configuration(plugins={"score": score}), *nodes, *pods).settle()["p"]

    assert chosen() == "full"
    assert chosen(disabled=[{"name": "TaintToleration"}]) == "roomy"
    assert chosen(enabled=[{"name": "NodeResourcesFit", "weight": 10}]) == "roomy"


def test_only_extended_resources_can_be_ignored():
    config = configuration(**fit(ignoredResources=["cpu"], ignoredResourceGroups=["example.com"]))
    pods = (pod("dongle", resources={"example.com/dongle": 1}), pod("large", cpu=64))

    assert ByHand(config, node("n"), *pods).settle() == {"dongle": "n"}


def test_a_plugin_gets_its_args():
    plugin = Scripted("A", [], reserve=None)
    args = [{"name": "A", "args": {"seats": 3}}]
    config = configuration(plugins={"reserve": {"enabled": [{"name": "A"}]}}, pluginConfig=args)
    ByHand(config, plugins={"A": plugin})

    assert plugin.args == {"seats": 3}


def test_deleting_a_service_frees_the_pods_that_it_made_spread():
    rule = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
    args = {"defaultingType": "List", "defaultConstraints": [rule]}
    config = configuration(pluginConfig=[{"name": "PodTopologySpread", "args": args}])
    web = {"app": "web"}
    service = manifest("v1", "Service", "web", namespace="default", spec={"selector": web})
    nodes = (node("a", zone="a"), node("b", zone="b", cpu=0))
    world = ByHand(config, service, *nodes, *(pod(name, cpu=1, labels=web) for name in "pq"))

    assert world.settle() == {"p": "a"}
    world.delete("web")
    assert world.settle() == {"q": "a"}
