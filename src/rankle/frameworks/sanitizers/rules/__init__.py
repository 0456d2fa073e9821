"""What a sanitizer has reported, and threads that it blocks."""

from rankle.frameworks.sanitizers.rules.blocked import name_root
from rankle.frameworks.sanitizers.rules.races import faults

__all__ = ["faults", "name_root"]
