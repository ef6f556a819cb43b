"""Reading text as a model or a person would, for the plugins that judge, redact or remember it."""
