"""One module for each runtime. Each offers `Side`, whose methods are the rows that it can run."""
