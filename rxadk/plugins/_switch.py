"""The check of an on-or-off option."""


def switch(option: str, value: object) -> bool:
    """Strict, since "false" from an environment variable would turn it on."""
    if not isinstance(value, bool):
        raise TypeError(f"{option} is True or False, not {value!r}.")
    return value
