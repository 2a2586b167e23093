from tests.support.by_hand import ByHand


class Scripted:
    """A plugin with just the methods that it is given answers for. It logs each call."""

    def __init__(self, name, log, **answers):
        for method, answer in answers.items():
            setattr(self, method, self._method(f"{name}.{method}", log, answer))

    def __call__(self, args, handle):
        self.args, self.handle = args, handle
        return self

    @staticmethod
    def _method(label, log, answer):
        def method(*arguments):
            log.append(label)
            return answer(*arguments) if callable(answer) else answer

        return method


def configuration(**profile):
    return {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "profiles": [profile],
    }


def with_plugins(plugins, *manifests):
    enabled = [{"name": name} for name in plugins]
    config = configuration(plugins={"multiPoint": {"enabled": enabled}})
    return ByHand(config, *manifests, plugins=plugins)
