"""Analysis of the order of an app's plugins. Users reach it as `rxadk check`."""

__all__: list[str] = []
