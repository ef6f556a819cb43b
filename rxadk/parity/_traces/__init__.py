"""What a run did, written down so that two languages can be compared."""
