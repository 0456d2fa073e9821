"""The one error that Rankle raises on purpose."""


class RankleError(Exception):
    """Bad input or an unusable target. The message names the cause and the remedy in one line."""
