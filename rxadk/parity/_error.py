class ParityError(Exception):
    """The comparison could not be made: a bad scenario, no Java, or a plugin that does not load."""


class UnplayableError(ParityError):
    """This pair cannot play the scenario. The search passes over such a one."""
