"""Database URLs. A password is taken out where the URL comes in, and only connecting sees it."""

import re
from urllib.parse import unquote

_URL = re.compile(r"[a-z][a-z0-9_]+(\+\w+)?://")
_SECRETS = re.compile(
    r"(?is)://[^:/]*:(?P<password>.+)@"
    r"|[?&;]\w*(?:password|passwd|pwd|secret|token|key|odbc_connect)\w*=(?P<setting>[^&]+)"
)
_HIDDEN = "***"
_full_urls: dict[str, str] = {}


def is_url(source: object) -> bool:
    return isinstance(source, str) and _URL.match(source) is not None


def hidden(text: str) -> str:
    """A URL without its secrets, from which `revealed` gives them back. Other text as it is."""
    shown = text
    for start, end in reversed(_secret_spans(text) if _URL.search(text) else []):
        shown = shown[:start] + _HIDDEN + shown[end:]
    if shown != text:
        _full_urls[shown] = text
    return shown


def revealed(url: str) -> str:
    return _full_urls.get(url, url)


def scrubbed(message: str, url: str) -> str:
    """A driver's message, which may quote any piece of a URL that it has misread."""
    full = revealed(url)
    for start, end in _secret_spans(full):
        secret = full[start:end]
        for piece in filter(None, (secret, unquote(secret), *re.split(r"[@:/?]", secret))):
            message = message.replace(piece, _HIDDEN)
    return message


def _secret_spans(url: str) -> list[tuple[int, int]]:
    return [found.span(found.lastgroup or 0) for found in _SECRETS.finditer(url)]
