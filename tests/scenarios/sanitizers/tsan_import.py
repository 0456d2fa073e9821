"""An import that forks, after numpy has started OpenBLAS's threads."""

import importlib

import stage
import torch

stage.ready()
importlib.import_module(f"{torch.__name__}.testing._internal.common_utils")  # here
