"""Runs the command line as if on another host, since a test cannot make /dev/neuron0."""

from unittest import mock

from nxpatch.cli.main import main
from nxpatch.environment import live
from nxpatch.environment.stack import Host, Package
from tests.support.stacks import SYSTEM_2_28


def main_on(facts, words):
    system = {name: Package(name, version) for name, version in SYSTEM_2_28.items()}
    with mock.patch.multiple(
        live,
        read_host=lambda _, instance: Host(**facts | {"instance": instance or facts["instance"]}),
        read_system_packages=lambda _: system if facts["devices"] else {},
    ):
        return main(words)
