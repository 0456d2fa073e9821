"""The probe for horovod."""
