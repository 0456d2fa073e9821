"""A child process, after numpy has started OpenBLAS's threads."""

import subprocess

import numpy
import stage

numpy.ones(4).sum()
stage.ready()
subprocess.run(["true"], check=True)  # here
