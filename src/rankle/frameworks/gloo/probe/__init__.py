"""The probe for gloo."""
