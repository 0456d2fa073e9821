"""Rules that hold for any job."""
