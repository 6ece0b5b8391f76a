"""Runs as each Python process on the stand-in driver starts, and arranges for its kernels to run.

Nothing more is imported until the package loads its `ModuleCode`, so tests of what an import costs still hold.
"""

import atexit
import sys
from importlib.machinery import PathFinder


class _Watcher:
    @staticmethod
    def find_spec(name, path, target=None):
        spec = PathFinder.find_spec(name, path, target) if name.endswith(".code.cuda._module") else None
        if spec is not None:
            execute = spec.loader.exec_module

            def execute_and_watch(module):
                execute(module)
                _remember_builds(module.ModuleCode, name.removesuffix(".code.cuda._module"))

            spec.loader.exec_module = execute_and_watch
        return spec


def _remember_builds(module_code, package):
    build = module_code.build

    def remembering(code, *arguments, **keywords):
        binary = build(code, *arguments, **keywords)
        if code.kind == "source" or code.hints.files:  # the second holds for kernels written in Python
            __import__("standin_kernels").remember(package, code, binary)
        return binary

    remembering.__wrapped__ = build
    module_code.build = remembering


@atexit.register  # the first registered runs last, after the package has waited for its work
def _disconnect():
    if kernels := sys.modules.get("standin_kernels"):
        kernels.disconnect()


class _WatcherFirst(list):
    """pytest puts its own finder first, and claims every package that has a plugin."""

    def insert(self, index, finder):
        super().insert(max(index, 1), finder)


sys.meta_path = _WatcherFirst([_Watcher, *sys.meta_path])
