"""Keeps credentials out of everything that nxpatch prints."""

from __future__ import annotations

import re

_SECRET = re.compile(
    r"""
      \bhf_[A-Za-z0-9]{16,}
    | \bgh[pousr]_[A-Za-z0-9]{16,}
    | \bsk-[\w-]{16,}
    | (?<=://)[^/\s@]{1,512}(?=@)
    | (?P<label>
          \bBearer[ ]
        | --(?:api[-_]key|hf[-_]token)(?:=|[ ](?!-))
        | (?:TOKEN|API_KEY|SECRET|SECRET_ACCESS_KEY|PASSWORD)=
        | \b(?:api_key|hf_token)(?:=|['"]:[ ]?)(?=\[?['"])  # as vLLM logs its arguments
        | [?&](?i:token|access_token|api_key|signature|x-amz-(?:signature|credential|security-token))=
      )
      (?!["']?\$)(?:\[[^]\n]{1,2048}]|'[^'\n]{1,2048}'|"[^"\n]{1,2048}"|[^\s&'"]+)
    """,  # noqa: E501
    re.VERBOSE,
)


def redact(text: str) -> str:
    """Mask tokens, keys and URL credentials. A `$VARIABLE` in their place is left alone."""
    return _SECRET.sub(lambda match: f"{match['label'] or ''}REDACTED", text)
