"""The probe for torch."""
