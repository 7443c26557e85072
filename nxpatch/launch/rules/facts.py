"""Everything that a rule may ask about a launch, by name."""

from __future__ import annotations

import functools
import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, get_args

from nxpatch.launch.model import EntryPoint
from nxpatch.launch.rules.architectures import architecture_by_name
from nxpatch.launch.rules.host import NO_MODEL_CONFIG, KnownModel, ServingHost, compiler_target
from nxpatch.launch.rules.kinds import NUMBER, SWITCH, TABLE, TEXT, VERSION, Kind
from nxpatch.launch.vllm.parser import ParsedLaunch
from nxpatch.launch.words import Unknown, unknown_in

PARTIAL = Unknown("this is only part of a launch")
TEXT_CONFIG, VISION_CONFIG = "text_neuron_config", "vision_neuron_config"

_CORE_RANGE = re.compile(r"\s*(\d{1,4})(?:-(\d{1,4}))?\s*")
_HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+")
_SAMPLING = "on_device_sampling_config"
_CORES_A_DEVICE = {"inf1": 4, "inf2": 2, "trn1": 2, "trn2": 8, "trn3": 8}  # physical
_LOADING_OVERHEAD = 1.5  # 11 GiB of weights filled a 16 GiB host
_SEGMENT_SIZES = (512, 1024, 2048, 4096, 8192)  # that the native plugin's attention kernel takes
_SIZE_DOUBT = 0.8  # a name overstates: Mixtral 8x7B has 47 billion weights
_QUANTIZED_NAME = re.compile(r"(?i)fp[48]|int[48]|w[48]a|[48]-?bit|awq|gptq|quantized|gpt-oss")


FACTS = {"vllm": VERSION, "era": TEXT, "config": TABLE}  # `fact` adds the rest
PREFIXES = (
    *("--", "$", "additional.", "config.", "text.", "vision.", "package.", "patch."),
    *("override.", "artifacts.", "model.config."),
)


def fact(kind: Kind) -> Callable[[Callable[[LaunchFacts], Any]], Any]:
    """Lets rules name a method of LaunchFacts, which is worked out once."""

    def register(function: Callable[[LaunchFacts], Any]) -> Any:
        FACTS[function.__name__] = kind
        return functools.cached_property(function)

    return register


class LaunchFacts:
    """The values that rules ask about, for one launch on one vLLM version.

    A value is None where it is not set, and Unknown where that cannot be told.
    """

    def __init__(
        self, parsed: ParsedLaunch, era: str, host: ServingHost, models: Sequence[KnownModel]
    ) -> None:
        self.parsed, self.host, self.models = parsed, host, models
        self.vllm, self.era = parsed.table.version, era

    def get(self, name: str, section: str = "") -> Any:
        if name.startswith("--"):
            flag, *keys = name.split(".")
            return dig(self.flag(flag), *keys)
        if name.startswith("$"):
            return self.variable(name[1:])
        if name.startswith("model.config."):
            return dig(self.host.checkpoint.config or NO_MODEL_CONFIG, *name.split(".")[2:])
        area, _, key = name.partition(".")
        if area == "package":
            return self.host.version(key)
        if area == "patch":
            return "unseen" if self.host.patches is None else key in self.host.patches
        if area not in FACTS:
            return None
        value = self._section(section) if area == "config" else getattr(self, area)
        return dig(value, *key.split(".")) if key else value

    def flag(self, name: str, default: Any = None) -> Any:
        if self.parsed.values.get(name) is not None:
            return self.parsed.values[name]
        return self.parsed.hidden or (PARTIAL if self.entry == "fragment" else default)

    def variable(self, name: str) -> Any:
        launch = self.parsed.launch
        if name not in launch.variables:
            return launch.more_variables
        return unknown_in(launch.variables[name]) or launch.variables[name] or None

    @property
    def sections(self) -> list[str]:
        """The parts of the override that each hold a Neuron config; "" is its top level."""
        override = self.override if isinstance(self.override, dict) else {}
        return [name for name in (TEXT_CONFIG, VISION_CONFIG) if name in override] or [""]

    def _section(self, name: str) -> Any:
        return dig(self.override, name) if name else self.override

    @fact(Kind("text", get_args(EntryPoint)))
    def entry(self) -> str:
        return self.parsed.launch.entry

    @fact(TABLE)
    def additional(self) -> Any:
        return self.flag("--additional-config")

    @fact(TABLE)
    def override(self) -> Any:
        """NxDI's config, wherever it was put: another rule says if the place is wrong."""
        old = self.parsed.values.get("--override-neuron-config")
        return dig(self.additional, "override_neuron_config") if old is None else old

    @fact(TABLE)
    def text(self) -> Any:
        return self._section("" if self.sections == [""] else TEXT_CONFIG)

    @fact(TABLE)
    def vision(self) -> Any:
        return self._section(VISION_CONFIG)

    @fact(NUMBER)
    def max_num_seqs(self) -> Any:
        return self.flag("--max-num-seqs", 256)

    @fact(NUMBER)
    def max_model_len(self) -> Any:
        length = self.flag("--max-model-len")
        if isinstance(length, Unknown) or (isinstance(length, int) and length > 0):
            return length
        return Unknown("--max-model-len is left to the model")

    @fact(NUMBER)
    def longest_prompt(self) -> Any:
        given = self._setting("max_context_length") or dig(self.additional, "max_prompt_length")
        return given or self.max_model_len

    @fact(NUMBER)
    def short_context_bucket(self) -> Any:
        """The smallest context bucket, where there are several."""
        buckets = dig(self.text, "context_encoding_buckets")
        if isinstance(buckets, Unknown):
            return buckets
        return min(buckets) if _are_numbers(buckets) and len(buckets) > 1 else None

    @fact(NUMBER)
    def prefill_tokens(self) -> Any:
        """The most tokens in one prefill step of the native plugin."""
        # vLLM's defaults, where it cannot read the size of a GPU.
        default: int | Unknown = 8192 if self.parsed.launch.offline else 2048
        if self.flag("--performance-mode") == "throughput":
            default = _worked_out(operator.mul, default, 2)
        if self.flag("--runner") == "pooling":
            default = Unknown("a pooling model decides whether vLLM splits its prompts")
        if self.chunked_prefill is False:
            default = self.max_model_len
        tokens = self.flag("--max-num-batched-tokens", default)
        if self.flag("--max-model-len") is None:
            return tokens  # a model's own context is far longer than a step
        return _worked_out(min, tokens, self.max_model_len)

    @fact(SWITCH)
    def chunks_prompts(self) -> Any:
        return _worked_out(operator.lt, self.prefill_tokens, self.max_model_len)

    @fact(SWITCH)
    def segmented_prefill(self) -> Any:
        """The native plugin turns it on by itself where a chunk is of a segment's size."""
        if segments := dig(self.additional, "neuron_config", "kv_segment_size_buckets"):
            return segments if isinstance(segments, Unknown) else True
        if self.chunks_prompts is True:
            return self.prefill_tokens in _SEGMENT_SIZES
        return self.chunks_prompts

    @fact(SWITCH)
    def uses_cores(self) -> bool:
        """False only where the launch is seen to stay on the CPU."""
        switches = map(self.variable, ("VLLM_NEURON_CPU_COMPILE", "VLLM_NEURON_CPU_MODE"))
        return not any(isinstance(one, str) and one != "0" for one in switches)

    @fact(SWITCH)
    def plugin_allowed(self) -> Any:
        """vLLM loads only the plugins that VLLM_PLUGINS names, and none if it is empty."""
        listed = self.parsed.launch.variables.get("VLLM_PLUGINS", "neuron")
        return unknown_in(listed) or bool({"neuron", "optimum_neuron"} & set(listed.split(",")))

    @fact(NUMBER)
    def tensor_parallel_size(self) -> Any:
        return self.flag("--tensor-parallel-size", 1)

    @fact(NUMBER)
    def tp(self) -> Any:
        return self._setting("tp_degree") or self.tensor_parallel_size

    @fact(SWITCH)
    def model_by_flag(self) -> bool:
        return "--model" in self.parsed.launch.arguments

    @fact(SWITCH)
    def config_alone(self) -> bool:
        """Whether this is a YAML config without its command, which may add flags."""
        return bool(self.parsed.launch.config)

    @fact(SWITCH)
    def config_is_read(self) -> bool:
        return "--config" in self.parsed.launch.arguments

    @fact(TEXT)
    def target_option(self) -> str:
        return self.host.target_option

    @fact(NUMBER)
    def loading_gib(self) -> Any:
        return _worked_out(lambda gib: math.ceil(gib * _LOADING_OVERHEAD), self.weights_gib)

    @fact(NUMBER)
    def cores_needed(self) -> Any:
        replicas = self.parsed.values.get("--data-parallel-size-local")
        if replicas is None and self.parsed.values.get("--data-parallel-rank") is None:
            replicas = self.parsed.values.get("--data-parallel-size")
        nodes = self.parsed.values.get("--nnodes") or self.parsed.launch.container.hosts
        return _worked_out(lambda a, b, c: a * b // c, self.tp, replicas or 1, nodes)

    @fact(SWITCH)
    def prefix_caching(self) -> Any:
        return self.flag("--enable-prefix-caching", self.era != "in-tree")

    @fact(SWITCH)
    def native_scheduler(self) -> Any:
        value = self.variable("DISABLE_NEURON_CUSTOM_SCHEDULER")
        return value if isinstance(value, Unknown) else value not in (None, "0")

    @fact(SWITCH)
    def chunked_prefill(self) -> Any:
        """Whether chunked prefill takes effect, which with the plugin needs vLLM's scheduler."""
        if self.era == "nxdi-plugin" and self.native_scheduler is not True:
            return self.native_scheduler
        return self.flag("--enable-chunked-prefill", self.era != "in-tree")

    @fact(SWITCH)
    def device_sampling(self) -> Any:
        """Whether the device samples. A null config turns that off, and an absent one does not."""
        switch = self.variable("NEURON_ON_DEVICE_SAMPLING_DISABLED")
        if isinstance(switch, str) and switch != "0":
            return False
        config = dig(self.additional, "neuron_config") if self.era == "native-plugin" else self.text
        if isinstance(config, Unknown):
            return config
        return not (isinstance(config, dict) and config.get(_SAMPLING, {}) is None)

    @fact(NUMBER)
    def max_loras(self) -> Any:
        return self.flag("--max-loras", 1)

    @fact(NUMBER)
    def loras_at_once(self) -> Any:
        adapters = self.flag("--lora-modules")
        count = len(adapters) if isinstance(adapters, list) else adapters
        return _worked_out(min, count, self.max_num_seqs)

    @fact(NUMBER)
    def blocks_needed(self) -> Any:
        return _worked_out(
            lambda length, size, batch: math.ceil(length / size) * batch,
            *(self.max_model_len, self.flag("--block-size"), self.max_num_seqs),
        )

    @fact(TEXT)
    def family(self) -> Any:
        return self.host.about_instance("family")

    @fact(TEXT)
    def compiler_target(self) -> Any:
        return compiler_target(self.family) if isinstance(self.family, str) else self.family

    @fact(TEXT)
    def instance(self) -> Any:
        return self.host.about_instance("name")

    @fact(NUMBER)
    def configured_lnc(self) -> Any:
        return self._setting("logical_nc_config") or self._setting("logical_neuron_cores")

    @fact(NUMBER)
    def lnc(self) -> Any:
        given = self.variable("NEURON_LOGICAL_NC_CONFIG")
        if isinstance(given, str):
            return int(given) if given in ("1", "2") else Unknown("the LNC is not 1 or 2")
        return self.configured_lnc or given or self.host.about_instance("default_lnc")

    @fact(NUMBER)
    def cores(self) -> Any:
        instance = self.host.instance
        lnc = 1 if instance and instance.lnc == [1] else self.lnc
        return _worked_out(lambda cores, lnc: cores // lnc, self.host.about_instance("cores"), lnc)

    @fact(NUMBER)
    def instance_devices(self) -> Any:
        return self.host.about_instance("devices")

    @fact(NUMBER)
    def requested_devices(self) -> Any:
        return self.parsed.launch.container.devices

    @fact(NUMBER)
    def requested_cores(self) -> Any:
        return self.parsed.launch.container.cores

    @fact(SWITCH)
    def given_visible_cores(self) -> bool:
        """Whether a request for single cores leaves NEURON_RT_VISIBLE_CORES set."""
        removed = "NEURON_RT_VISIBLE_CORES" in self.parsed.launch.unset
        return bool(self.requested_cores) and not removed

    @fact(NUMBER)
    def container_cores(self) -> Any:
        """The cores that the container gets. With no instance, the most that it could get."""
        devices, instance = self.requested_devices, self.host.instance
        if self.requested_cores or not devices:
            return self.requested_cores
        if instance:
            lnc = 1 if instance.lnc == [1] else self.lnc
            return _worked_out(lambda lnc: devices * _CORES_A_DEVICE[instance.family] // lnc, lnc)
        least, most = 2 * devices, (8 if self.lnc == 1 else 4) * devices
        needed = self.cores_needed
        return self.cores if isinstance(needed, int) and least < needed <= most else most

    @fact(SWITCH)
    def model_read_only(self) -> Any:
        """Whether the model is a folder in a read-only mount of its container."""
        mounts = {at.rstrip("/"): ro for at, ro in self.parsed.launch.container.read_only.items()}
        if not isinstance(self.model, str):
            return self.model if any(mounts.values()) else False
        written = f"{self.model.rstrip('/')}/neuron-compiled-artifacts/"
        return mounts.get(
            max((at for at in mounts if at and written.startswith(f"{at}/")), key=len, default="/"),
            False,
        )

    @fact(NUMBER)
    def last_core(self) -> Any:
        return _worked_out(lambda cores: cores - 1, self.cores)

    @fact(TEXT)
    def cores_variable(self) -> str:
        """The variable that picks the cores."""
        native = self.era == "native-plugin"
        return "NEURON_VISIBLE_DEVICES" if native else "NEURON_RT_VISIBLE_CORES"

    @fact(Kind("number", ["malformed"]))
    def visible_cores(self) -> Any:
        """The core numbers, or "malformed"."""
        text = self.variable(self.cores_variable)
        if not isinstance(text, str):
            return text
        parts = [_CORE_RANGE.fullmatch(part) for part in text.split(",", 1024)]
        ranges = [part and range(int(part[1]), int(part[2] or part[1]) + 1) for part in parts]
        return (
            sorted({core for one in ranges for core in one or ()}) if all(ranges) else "malformed"
        )

    @fact(NUMBER)
    def visible_count(self) -> Any:
        cores = self.visible_cores
        return len(cores) if isinstance(cores, list) else None if cores == "malformed" else cores

    @fact(NUMBER)
    def host_gib(self) -> Any:
        return self.host.about_instance("host_gib")

    @fact(TEXT)
    def model(self) -> Any:
        return self.parsed.values["model"] or self.flag("--model")

    @fact(SWITCH)
    def hub_id(self) -> Any:
        """Whether the plugin gets a Hub id. Offline, vLLM swaps the id for its folder."""
        if not isinstance(self.model, str):
            return self.model
        offline = str(self.variable("HF_HUB_OFFLINE")).upper() in ("1", "ON", "YES", "TRUE")
        return bool(_HUB_ID.fullmatch(self.model)) and not (offline or self.host.checkpoint.config)

    @fact(TEXT)
    def model_type(self) -> Any:
        return self.host.model_type(self.model, self.models)

    @fact(TEXT)
    def architecture(self) -> Any:
        """The class that vLLM looks up: from --hf-overrides, config.json or the model's name."""
        for name in ("--hf-overrides.architectures", "model.config.architectures"):
            if isinstance(listed := self.get(name), list) and listed:
                return str(listed[0])
        if isinstance(overrides := self.flag("--hf-overrides"), Unknown):
            return overrides
        if not isinstance(self.model, str):
            return self.model
        return architecture_by_name(self.model) or NO_MODEL_CONFIG

    @fact(SWITCH)
    def image_to_text(self) -> Any:
        types = [one.type for one in self.models if one.image_to_text]
        if self.sections != [""] or self.model_type in types:
            return True
        return self.model_type if isinstance(self.model_type, Unknown) else False

    @fact(NUMBER)
    def width_per_head(self) -> Any:
        sizes = (self.get(f"model.config.{key}") for key in ("hidden_size", "num_attention_heads"))
        return _worked_out(lambda width, heads: width // heads, *sizes)

    @fact(NUMBER)
    def weights_gib(self) -> Any:
        return self.host.weights_gib(self.model)

    @fact(NUMBER)
    def least_weights_gib(self) -> Any:
        """What the weights take on the device at the very least."""
        in_part = any(map(self.get, ("--hf-overrides.num_hidden_layers", "--mm-encoder-only")))
        if self.weights_gib is None or in_part:
            return Unknown("the model's size is not known")
        signs = ("--quantization", "text.quantized", "additional.neuron_config.quantization")
        quantized = any(map(self.get, signs)) or _QUANTIZED_NAME.search(self.model)
        config = self.host.checkpoint.config
        cast = "float32" in (config.get("dtype"), config.get("torch_dtype"))
        return math.floor(self.weights_gib * _SIZE_DOUBT / (4 if quantized else 2 if cast else 1))

    @fact(NUMBER)
    def device_gib(self) -> Any:
        """The device memory that the launch's cores reach. A bank serves one core at most LNC."""
        instance = self.host.instance
        return _worked_out(
            lambda gib, cores, lnc, tp, pp, dp, hosts: min(
                gib * lnc * tp * pp * dp // cores, gib * hosts
            ),
            *(self.host.about_instance(name) for name in ("device_gib", "cores")),
            max(instance.lnc) if instance else 1,
            self.tp,
            *(self.flag(f"--{way}-parallel-size", 1) for way in ("pipeline", "data")),
            self.flag("--nnodes", self.parsed.launch.container.hosts),
        )

    @fact(TABLE)
    def artifacts(self) -> Any:
        return self.host.about_artifacts()

    @fact(SWITCH)
    def compiles(self) -> Any:
        state = dig(self.artifacts, "state")
        return state if isinstance(state, Unknown) else state != "finished"

    def _setting(self, key: str) -> Any:
        """A number in the text config. None if the whole config is unknown, so that flags count."""
        value = dig(self.text, key) if isinstance(self.text, dict) else None
        return value if isinstance(value, int | Unknown) and self.era != "native-plugin" else None


def dig(value: Any, *keys: str) -> Any:
    for key in keys:
        if isinstance(value, Unknown):
            return replace(value, is_set=False)
        if isinstance(value, list):
            value = {str(index): item for index, item in enumerate(value)}
        value = value.get(key) if isinstance(value, Mapping) else None
    return value


def _are_numbers(value: Any) -> bool:
    return isinstance(value, list) and all(type(item) is int for item in value)


def _worked_out(formula: Callable[..., int], *values: Any) -> Any:
    """The formula's result; Unknown if a value is, and None if one is not a positive number."""
    if not all(
        isinstance(value, Unknown) or (type(value) is int and value > 0) for value in values
    ):
        return None
    return next((value for value in values if isinstance(value, Unknown)), None) or formula(*values)
