"""The ways in which a file is changed on its way from a terminal or a log collector."""

PREFIXES = {
    "compose": "vllm-1  | ",
    "compose-timestamps": "vllm_1  | 2026-03-01T10:00:00.123456789Z ",
    "journald": "Mar  1 10:00:00 ip-10-0-0-7 serve.sh[4411]: ",
    "journald-iso": "2026-03-01T10:00:00+0000 ip-10-0-0-7 vllm[4411]: ",
    "cloud-init": "[   41.204716] cloud-init[1020]: ",
    "kubectl": "[pod/vllm-7d9f/server] ",
    "containerd": "2026-03-01T10:00:00.123456789Z stderr F ",
    "packer": "    amazon-ebs.neuron: ",
    "packer-stderr": "==> bake.amazon-ebs.neuron: ",
    "buildkit": "#12 31.07 ",
    "actions": "bake\tRun the server\t2026-03-01T10:00:00.1234567Z ",
    "jenkins": "[2026-03-01T10:00:00.123Z] ",
    "ray": "\x1b[36m(RayWorkerWrapper pid=812, ip=10.0.0.7)\x1b[0m ",
    "torchrun": "[rank0]: ",
    "vllm": "\x1b[0;36m(EngineCore_DP0 pid=1)\x1b[0;0m ERROR 03-01 10:00:00 [core.py:866] ",
    "mail": "> ",
}


def _each_line(template):
    return lambda text: "".join(template.format(line) + "\n" for line in text.splitlines())


DECORATIONS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "colour": _each_line("\x1b[1;31m{}\x1b[0m"),
    "no-last-newline": str.rstrip,
    **{name: _each_line(prefix + "{}") for name, prefix in PREFIXES.items()},
}
