"""What `hunt` and `fuzz` share: a supervised run, signatures, rates and reduction."""
