"""How an agent thinks before it answers."""

from typing import Any

from google.genai.types import ThinkingConfig

__all__ = ["BuiltInPlanner"]


class BuiltInPlanner:
    """Has the model use its own thinking. It replaces a `thinking_config` in `generate_content_config`."""

    def __init__(self, *, thinking_config: ThinkingConfig | dict[str, Any]) -> None:
        self.thinking_config = ThinkingConfig.model_validate(thinking_config)

    def __repr__(self) -> str:
        return f"BuiltInPlanner(thinking_config={self.thinking_config.model_dump(exclude_none=True)})"
