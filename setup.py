"""Builds the preloaded library. It is plain C and uses nothing of Python's."""

from setuptools import Extension, setup

setup(
    ext_modules=[
        Extension(
            "rankle.watch._preload",
            ["src/rankle/watch/preload.c"],
            extra_compile_args=["-std=gnu11", "-O2", "-Wall", "-Wextra", "-fvisibility=hidden"],
            # Bound at load, since the dynamic linker must not run in a signal handler.
            extra_link_args=["-Wl,-z,now", "-pthread"],
            libraries=["dl"],
            py_limited_api=True,
            # Without a compiler the rest of Rankle still installs.
            optional=True,
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
