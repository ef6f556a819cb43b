"""Plays a scenario on rxadk, as the harness in `_jvm/java` does on ADK Java."""
