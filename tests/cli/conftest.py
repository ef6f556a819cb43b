from tests.support.command import rxadk  # noqa: F401
