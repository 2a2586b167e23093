"""`moorage crds`"""

import typer


def crds() -> None:
    """Print the CRDs of the kinds that moorage serves.

    Install them with `moorage crds | kubectl create -f -`, which leaves alone any that the
    cluster has already.
    """
    import yaml

    from moorage.kube.crds import definitions

    typer.echo(yaml.safe_dump_all(definitions(), sort_keys=False, explicit_start=True), nl=False)
