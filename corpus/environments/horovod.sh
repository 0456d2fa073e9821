# Builds the release $1 of Horovod, for Gloo and the system's MPICH, on Python 3.9 and torch 1.10.
# Its own sources are compiled as released. $PREFIX/stripped gets a copy without symbol tables.
conda python=3.9 pip
pip torch==1.10.1 'numpy<1.23' 'setuptools<60' wheel packaging cffi cloudpickle psutil pyyaml

export HOROVOD_WITH_PYTORCH=1 HOROVOD_WITHOUT_TENSORFLOW=1 HOROVOD_WITHOUT_MXNET=1
export HOROVOD_WITH_GLOO=1 HOROVOD_WITH_MPI=1 MAKEFLAGS=-j$(nproc)
mkdir "$PREFIX/source"
cd "$PREFIX/source"
python -m pip download --quiet --no-deps --no-build-isolation --no-binary :all: "horovod==$1"
tar --extract --strip-components=1 --file "horovod-$1.tar.gz"

python - <<'PATCH'
import re
from pathlib import Path


def mend(name, pattern, replacement):
    Path(name).write_text(re.sub(pattern, replacement, Path(name).read_text(), count=1))


# This torch is a CUDA build, which would ask for Horovod's GPU code wherever nvcc is installed.
mend("cmake/Modules/FindPytorch.cmake", r"string\(TOUPPER .* Pytorch_CUDA\)", "set(Pytorch_CUDA FALSE)")
# In today's kernel headers that structure ends in a flexible array, which nothing may follow.
mend(
    "third_party/gloo/gloo/common/linux.cc",
    r"struct \{(\s+struct ethtool_link_settings req;\s+__u32 link_mode_data\[)",
    r"union {\1sizeof(ethtool_link_settings) + ",
)
mend("third_party/gloo/gloo/transport/tcp/device.cc", r"#include <", "#include <array>\n#include <")
# Otherwise Gloo is compiled a second time, for a C++ ABI that this torch does not use.
mend("setup.py", r"cmake_build_args = \[", "cmake_build_args = ['--target', 'pytorch', ")
PATCH
# conda's linker cannot see the system's MPI.
rm -f "$PREFIX/compiler_compat/ld"
pip --no-deps --no-build-isolation .
cd "$PREFIX"
rm -r source
mkdir -p stripped/site-packages
cp -r lib/python3.9/site-packages/horovod stripped/site-packages
strip --strip-all stripped/site-packages/horovod/torch/*.so
