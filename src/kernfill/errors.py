"""What kernfill raises and warns."""


class InputError(ValueError):
    """A mistake in the user's data or options. The message names the cause and the remedy."""


class KernfillWarning(UserWarning):
    """Something the user should know, though the result stands."""


class Note(KernfillWarning):
    """About how the data was read or filled. The command line lists these in its summary."""


class ConvergenceWarning(KernfillWarning):
    """A solver stopped before it reached its tolerance."""


def counted(count: int, noun: str) -> str:
    """For messages: "1 cell", "2,000 cells"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
