"""Apps to run and read, such as `rxadk run rxadk.examples.reconciliation`."""
