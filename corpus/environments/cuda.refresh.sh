# Compiles the stand-ins for CUDA and NCCL, if their sources have changed.
python "$recipes/../../tests/scenarios/gpu/stand_ins/install.py"
# The jobs write no bytecode, and to compile all of torch takes longer than most of them run.
PYTHONDONTWRITEBYTECODE= python -c "import torch.distributed.run"
