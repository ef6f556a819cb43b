"""The parts of `DatabaseSessionService`. `hold`, `lane` and `urls` import without SQLAlchemy."""
