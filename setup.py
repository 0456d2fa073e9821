"""Builds the preloaded libraries. They are plain C and use nothing of Python's."""

from setuptools import Extension, setup


def preloaded(name):
    return Extension(
        f"rankle.watch._{name}",
        [f"src/rankle/watch/{name}.c"],
        extra_compile_args=["-std=gnu11", "-O2", "-Wall", "-Wextra", "-fvisibility=hidden"],
        # Bound at load, since the dynamic linker must not run in a signal handler.
        extra_link_args=["-Wl,-z,now", "-pthread"],
        libraries=["dl"],
        py_limited_api=True,
        # Without a compiler the rest of Rankle still installs.
        optional=True,
    )


setup(
    ext_modules=[preloaded("preload"), preloaded("sanitizer_gate")],
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
