# The CUDA wheel of torch $1, with none of NVIDIA's libraries: cuda.refresh.sh adds stand-ins.
python3.11 -m venv "$PREFIX"
# A constraint in the machine's own pip.conf must not choose the release.
PIP_CONSTRAINT=/dev/null pip --no-deps --no-compile "torch===$1"
pip --no-deps --no-compile numpy filelock fsspec jinja2 markupsafe networkx sympy 'mpmath<1.4' \
    typing-extensions
