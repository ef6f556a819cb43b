"""What both runtimes are asked to play: the format, and the scenarios that ship."""
