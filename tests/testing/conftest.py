from tests.support.scenarios import few_scenarios  # noqa: F401
