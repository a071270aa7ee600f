"""Where a server is, and which key it may be sent."""

import os
import re
from urllib.parse import urlsplit

from flipscope.core import InputError

_OPENAI_HOST = "api.openai.com"


def checked_url(url: object) -> str:
    """The base URL. No message repeats it, since it may hold a secret."""
    try:
        parts = urlsplit(url.strip() if isinstance(url, str) else "")
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or re.search(r"[\s\x00-\x1f]", parts.geturl()):
        raise InputError("An endpoint's URL looks like http://127.0.0.1:8000/v1. This one doesn't.")
    if "@" in parts.netloc + parts.fragment or not re.fullmatch(
        r"(api-version=[\w.-]+)?", parts.query
    ):
        raise InputError(
            "The URL holds a login or a query, and URLs are written to results and logs. Put the "
            "secret in an environment variable, and name that in api_key_env (--api-key-env). Only "
            "?api-version= may stay."
        )
    if parts.fragment:
        raise InputError("Leave the # out of the URL, and give the model's name as model=.")
    return parts._replace(path=parts.path.rstrip("/").removesuffix("/chat/completions")).geturl()


def is_openai(url: str) -> bool:
    """Whether this is OpenAI's own API, or one of its regional hosts, over HTTPS."""
    parts = urlsplit(url)
    own = f".{parts.hostname}".endswith(f".{_OPENAI_HOST}")
    return own and parts.scheme == "https" and parts.port in (None, 443)


def key_variable(url: str, named: str | None) -> str | None:
    """The environment variable whose value this server is sent, if any.

    >>> key_variable("https://api.openai.com/v1", None), key_variable("http://127.0.0.1/v1", None)
    ('OPENAI_API_KEY', None)
    """
    return named or ("OPENAI_API_KEY" if is_openai(url) else None)


def read_key(variable: str | None) -> str | None:
    if variable is None:
        return None
    key = os.environ.get(variable, "").strip()
    if not key:
        # Someone may have given the key itself.
        name = (
            variable if re.fullmatch(r"[A-Z]+(_[A-Z0-9]+)*", variable) else "that api_key_env names"
        )
        raise InputError(
            f"The environment variable {name} is empty or not set. Export the key in it. "
            "api_key_env (--api-key-env) takes the variable's name, never the key itself."
        )
    if not (key.isascii() and key.isprintable()):
        raise InputError(
            f"The key in {variable} holds a line break or a character outside ASCII. Copy it again."
        )
    return key
