"""The table of config keys is what the real NxDI and plugin read."""

import ast
import functools

from nxpatch.launch.rules.names import bundled_names
from tests.support.trees import VERSIONS, tree

KINDS = {key: kind for kind, keys in bundled_names().config.items() for key in keys}
DEFAULTS = {bool: "switch", int: "number", float: "number", str: "text"}


def config_sources():
    return {(tree(name) / "models/config.py").read_text() for name in VERSIONS}


@functools.cache
def keys_read(source):
    """Each key that a Neuron config class takes from its arguments, with its default's kind."""
    classes = [
        node
        for node in ast.parse(source).body
        if isinstance(node, ast.ClassDef) and node.name.endswith("NeuronConfig")
    ]
    return [
        (
            call.args[0].value,
            DEFAULTS.get(type(getattr(call.args[1:] and call.args[1], "value", None))),
        )
        for node in classes
        for call in ast.walk(node)
        if isinstance(call, ast.Call)
        and ast.unparse(call.func) in ("kwargs.pop", "kwargs.get")
        and isinstance(call.args[0], ast.Constant)
    ]


def test_every_key_that_nxdi_reads_is_listed_with_the_kind_of_its_default():
    read = {pair for source in config_sources() for pair in keys_read(source)}
    assert len(read) > 100
    assert {(key, kind) for key, kind in read if key not in KINDS} == set()
    assert {(key, kind) for key, kind in read if kind not in (None, KINDS[key])} == set()


def test_the_listed_keys_are_in_the_real_sources():
    folders = [tree(name) for name in VERSIONS]
    folders += [tree(f"vllm-neuron-{version}", "vllm_neuron") for version in ("0.4.1", "0.5.0")]
    missing = {*KINDS, *(key for keys in bundled_names().saved.values() for key in keys)}
    for path in (path for folder in folders for path in folder.rglob("*.py")):
        text = path.read_text()
        missing = {key for key in missing if key not in text}
    # None of these trees reads this key. It stays listed so that no launch gains a warning.
    assert missing == {"ve_block_size"}
