class ParityError(Exception):
    """The comparison could not be made: a bad scenario, no Java, or a plugin that does not load."""
