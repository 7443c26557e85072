"""How much any reader takes, and what to suggest when it finds no launch."""

MAX_BYTES = 1 << 20
MAX_LAUNCHES = 200
MAX_WORDS = 1000

USAGE = "nxpatch lint -- vllm serve MODEL --tensor-parallel-size 2"
