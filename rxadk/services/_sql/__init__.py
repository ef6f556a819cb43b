"""The parts of `DatabaseSessionService`. Only `hold`, `lane`, `urls` and `file_locks` import without SQLAlchemy."""
