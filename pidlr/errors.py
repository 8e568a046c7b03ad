"""The exception that is reported without a traceback, and the warning that users may filter."""


class UserError(Exception):
    """An error that the user can fix. The message names the file or key, and the cause."""


class UnknownNameWarning(UserWarning):
    """A request to the recommender named a user, an item or a value that it does not have."""
