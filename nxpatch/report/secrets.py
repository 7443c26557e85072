"""Keeps credentials out of everything that nxpatch prints."""

from __future__ import annotations

import re

# The end of a name whose value is secret. A model's `pad_token` or `max_tokens` is not.
_NAME = r"""(?:
      (?<!EOS_)(?<!PAD_)TOKEN
    | (?i:(?:hf|hub|access|auth|api|session|refresh|github)[-_]?token)
    | (?i:(?:secret|passw(?:or)?d|passphrase|(?:api|access|private)[-_]?key)[\w-]{0,40})
    | (?<=["'])token
)"""
# These may also be prose or a model's settings, so their value must look like a key as well.
_LOOSE_NAME = r"(?i:token|credentials?|(?<![a-z])(?:key|pass|pwd|auth))"
_LIKE_A_KEY = r"""(?=["']?(?=[\w+/=-]{0,80}\d)(?=\d{0,80}[A-Za-z])[\w+=-][\w+/=-]{7})"""
_QUOTE = r"""\\?["']"""
_WORD = r"""(?:b?'[^'\n]{1,4096}'|"(?:[^"\\\n]|\\.){1,4096}"|\\?["']?[^\s&'"]+)"""
_KEY_FLAG = r"--(?:[\w-]{0,30}[-_])?(?:api[-_]key|token|password|secret)"
_SPACE = r"[ \t]{1,40}"

_SECRET = re.compile(
    rf"""
    # Tokens that are known by their shape. Hugging Face's have both cases, as few folders do.
      \bhf_(?:(?=[a-z0-9]{{0,40}}[A-Z])[A-Za-z0-9]{{16,}}|[a-z0-9]{{30,}})
    | \b(?:gh[pousr]_[A-Za-z0-9]{{16,}}|(?:github_pat_|glpat-|sk-|xox[abp]-|pypi-AgE)[\w-]{{16,}})
    | \bA[KS]IA[A-Z0-9]{{16}}\b
    | \beyJ[\w-]{{8,512}}\.eyJ[\w.-]+  # a JSON Web Token
    # A URL's user and password. A password may hold "@" or "/".
    | (?<=://)(?:[^/\s"']{{1,512}}|[^/\s:@"']{{1,128}}:(?!\d+/)[^\s@"']{{1,512}})(?=@)
    # vLLM takes several keys after one flag.
    | (?P<flag>{_KEY_FLAG}(?:{_SPACE}\\\r?\n[ \t]{{0,40}}|\r?\n[ ]{{0,40}}-[ ]|{_SPACE}))
      (?![-\\\s]|["']?\$)
      {_WORD}(?:(?:[ ](?![-$\\|&;<>\#]){_WORD}){{1,8}}(?<![.:])(?=[ ][-\\|&>]|$))?
    | (?P<listed>{_KEY_FLAG}{_QUOTE},\s{{0,40}})(?!{_QUOTE}[-$])
      {_WORD}(?:,[ ]?(?={_QUOTE}(?!-)){_WORD}){{0,8}}
    | (?P<label>
          \b(?i:bearer(?![ ]token\b)|authorization["']?:[ ]?["']?(?:basic|token)){_SPACE}
        | {_NAME}(?:
              =|{_QUOTE}[ ]?:[ ]{{0,40}}
            | (?:["']])?[ ]?[:=](?:[ ]?(?=["'])|[ ](?=\S+\r?$)|[ ]?{_LIKE_A_KEY})
            | ["'],[ ]?(?=["'][^"'\n]{{1,4096}}["']\))  # os.environ.setdefault
            | (?:{_QUOTE})?,?\s{{1,40}}(?:{_QUOTE})?value(?:{_QUOTE})?:[ ]?  # Kubernetes, ECS
          )
        | {_LOOSE_NAME}["']?[ ]?[:=][ ]?{_LIKE_A_KEY}
        | \bENV[ ]\w{{0,40}}{_NAME}[ ]
        | [?&](?i:token|sig|signature|x-amz-(?:signature|credential|security-token))=
        | (?:-u|--user)[ ][\w.@-]{{1,80}}:{_LIKE_A_KEY}  # curl
        | \b(?:docker|podman)[ ]login[ ](?:[^\s|;&]{{1,200}}[ ]){{0,6}}?-p[ ]
      )
      (?!["']?\$|(?:None|null|REDACTED)\b)
      (?:\[[^]\n]{{1,4096}}]|\{{["'\\][^}}\n]{{1,4096}}}}|{_WORD})
    """,
    re.VERBOSE | re.MULTILINE,
)
_LONGEST_SECRET = 8192


def redact(text: str) -> str:
    """Mask tokens, keys and URL credentials. A `$VARIABLE` in their place is left alone."""
    return _SECRET.sub(lambda m: f"{m['flag'] or m['listed'] or m['label'] or ''}REDACTED", text)


def excerpt(text: str, length: int) -> str:
    """The start of a user's text. It is masked first, since half a secret is not recognised."""
    return redact(text[: length + _LONGEST_SECRET])[:length]
