"""Finds what it can in YAML or JSON of no known kind, such as another chart's values."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from nxpatch.launch.model import Container, Launch, unread_launch
from nxpatch.launch.sources.command import LAUNCH
from nxpatch.launch.sources.deployments.container import (
    NEURON_INSTANCE,
    ContainerSpec,
    launches_in_container,
    on_instances,
    with_accelerator,
)
from nxpatch.launch.sources.deployments.helm import image_of
from nxpatch.launch.sources.deployments.kubernetes import Manifest
from nxpatch.launch.sources.documents import Table, Text, items, table, text, within, words
from nxpatch.launch.sources.images import FLAG_VARIABLES
from nxpatch.launch.sources.source import Source
from nxpatch.launch.words import fenced, not_read, with_fences

_SETTING = re.compile(r"(?i)(?:tensor.?parallel|tp.?size|max.?model.?len|max.?num.?seqs)")
_PROSE = ("description", "Description", "name", "summary", "title", "help", "annotations")


def launches_in_other(document: Table, source: Source) -> list[Launch]:
    tables = [one for one in within(document) if isinstance(one, Table)]
    specs = (spec for one in tables for spec in _containers(one, document, source))
    launches = [launch for spec in specs for launch in launches_in_container(spec, source)]
    launches = launches or launches_in_texts(document, source)
    if launches:
        return launches
    for one in tables:
        image = with_accelerator(Container(image_of(one)))
        if "vllm" in image.image and any(_SETTING.match(key) for t in tables for key in t):
            why = "these are the values of a chart that lint does not know"
            launches.append(replace(unread_launch(why, one.line), container=image))
    return list({launch.container.image: launch for launch in launches}.values())


def _containers(values: Table, document: Table, source: Source) -> Iterator[ContainerSpec]:
    """Values that have the keys of a container, or those of a SageMaker model."""
    image = image_of(values) or text(values, "Image")
    variables = table(values, "Environment") or table(values, "environment")
    if any(name.startswith(FLAG_VARIABLES) for name in variables):
        instances = [one[0] for one in NEURON_INSTANCE.finditer(source.text)]
        spec = ContainerSpec(on_instances(Container(image), instances))
        for name, value in variables.items():
            spec.variables[name] = fenced(name) if table(value) else with_fences(text(value))
        spec.place([], (values.line, values.last_line))
        yield spec
        return
    command = words(values, "command") or words(values, "image", "command")
    if image and (command or items(values, "args")):
        container = Table({"resources": document.get("resources"), **values, "image": image})
        container["command"] = command
        container["args"] = words(values, "args") + words(values, "extraArgs")
        container.line, container.last_line = values.line, values.last_line
        yield Manifest(source).spec(container, Table({**document, **values}))


def launches_in_texts(document: Table, source: Source) -> list[Launch]:
    """In any text that is a script or a program. What the file does with it is not known."""
    launches: list[Launch] = []
    pairs = [pair for one in within(document) for pair in table(one).items()]
    for key, value in ((key, one) for key, held in pairs for one in (held, *items(held))):
        is_program = key.endswith((".py", ".properties"))
        if not isinstance(value, Text) or key in _PROSE or not (is_program or LAUNCH.search(value)):
            continue
        for launch in source.read_inside(key if is_program else "its script.sh", value, {}):
            launch.move(value.line, value.line + value.count("\n"), by_line=value.by_line)
            launch.more_variables = not_read("what sets the variables of this script")
            launch.elsewhere = launch.deployed = True
            launches += [launch] if launch.arguments or launch.settings or launch.unread else []
    return launches
