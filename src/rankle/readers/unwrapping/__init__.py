"""Takes off what collectors, launchers and pastes have put around a job's own lines."""
