import pytest

from tests.support.command import rxadk  # noqa: F401


def pytest_collection_modifyitems(items):
    """ADK warns of its own experimental and deprecated parts in every run."""
    for item in items:
        if item.path.parent.name == "interop":
            item.add_marker(pytest.mark.filterwarnings(r"ignore:\[EXPERIMENTAL\]:UserWarning"))
            item.add_marker(pytest.mark.filterwarnings("ignore:(Sequential|Parallel)Agent is deprecated"))
            item.add_marker(pytest.mark.filterwarnings("ignore:The `plugins` argument is deprecated"))
