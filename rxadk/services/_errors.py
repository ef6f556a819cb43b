"""What a session store raises."""

SessionKey = tuple[str, str, str]  # App, user and session.


class SessionNotFoundError(ValueError):
    """There is no such session, or it has been deleted."""

    def __init__(self, app_name: str, user_id: str, session_id: str) -> None:
        super().__init__(
            f"Session not found: {session_id!r} of user {user_id!r} in app {app_name!r}. Create it with "
            "session_service.create_session(...), or build the runner with auto_create_session=True."
        )


class SessionExistsError(ValueError):
    """This user already has a session with that id in this app."""

    def __init__(self, app_name: str, user_id: str, session_id: str) -> None:
        super().__init__(
            f"Session {session_id!r} of user {user_id!r} in app {app_name!r} already exists. "
            "Open it with get_session(...), or leave session_id out to get a new one."
        )


class SessionStoreError(RuntimeError):
    """The database cannot be reached or read, or another run has taken the session over."""


class SessionBusyError(SessionStoreError):
    """A wait for a session, a row or a connection could never end, or took too long. It names the holder."""


def described(key: tuple[str, ...]) -> str:
    return f"session {key[2]!r} of user {key[1]!r} in app {key[0]!r}"


class UnstorableStateError(TypeError):
    """A database cannot keep the value of the state key `key`."""

    key = ""
