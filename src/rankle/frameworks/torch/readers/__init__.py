"""PyTorch's messages, its launchers' summaries, and its Flight Recorder's dumps."""

from rankle.frameworks.torch.readers import extensions, launchers, messages, recorder, watchdog
from rankle.readers.reader import JsonReader, PickleReader

TEXT_READERS = (
    launchers.LauncherReader,
    watchdog.WatchdogReader,
    messages.TorchReader,
    messages.FingerprintReader,
    extensions.BuildReader,
)
JSON_READERS = (JsonReader(recorder.KEYS, recorder.read_json, recorder.read_cut_json),)
PICKLE_READERS = (PickleReader("Flight Recorder dump", recorder.read_pickled),)
LINE_PREFIXES = (r"\[(?!rank)[A-Za-z_]+(?P<local_rank>\d{1,7})\]:",)
TRACEBACK_HEADINGS = (r"-- Process (?P<local_rank>\d{1,6}) terminated with the following error",)
TRACEBACK_QUOTES = (rf"\s*{launchers.TRACEBACK_FIELD}",)
TRACEBACK_RELAYS = (r"\(most recent call last\): \(RANK (?P<rank>\d{1,7})\)",)
