"""Recording conversations, so that they can be replayed as tests."""
