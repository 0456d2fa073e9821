# Compiles the stand-ins for CUDA and NCCL, if their sources have changed.
python "$recipes/../../tests/scenarios/gpu/stand_ins/install.py"
