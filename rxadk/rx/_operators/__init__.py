"""The work of the operators, as async generators. They know a stream only as a `Source`."""
