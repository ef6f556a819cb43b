"""Which servers may be sent the keys that are in the environment."""

import os

from httpx2 import URL

# The SDKs insist on a key. A server that does too will often quote this in its refusal.
NO_KEY = "no-api_key-was-given"


def may_have_keys(base_url: str | None, *, variable: str, domain: str) -> bool:
    """True for the provider's own `domain` over HTTPS, and for the URL that `variable` names beside the keys."""
    if not base_url:
        return True
    url = URL(base_url.rstrip("/"))
    if url.scheme == "https" and f".{url.host}".endswith(f".{domain}"):
        return True
    return url == URL(os.getenv(variable, "").rstrip("/"))
