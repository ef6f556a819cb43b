"""Agents: one that asks a model, three that arrange others, and the base for your own."""

from rxadk.agents._base import BaseAgent
from rxadk.agents._compaction import EventsCompactionConfig
from rxadk.agents._llm import LlmAgent
from rxadk.agents._summarizer import LlmEventSummarizer
from rxadk.agents._workflows import LoopAgent, ParallelAgent, SequentialAgent

Agent = LlmAgent

__all__ = [
    "Agent",
    "BaseAgent",
    "EventsCompactionConfig",
    "LlmAgent",
    "LlmEventSummarizer",
    "LoopAgent",
    "ParallelAgent",
    "SequentialAgent",
]
