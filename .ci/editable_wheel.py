"""Build the wheel that `pip install -e .` would, and keep it for several environments.

python .ci/editable_wheel.py FOLDER [NAME=VALUE ...]    # with these settings of CMake
"""

import sys

from build import ProjectBuilder
from build.env import DefaultIsolatedEnv

folder, *definitions = sys.argv[1:]
settings = {}
for definition in definitions:
    name, value = definition.split("=", 1)
    settings[f"cmake.define.{name}"] = value

with DefaultIsolatedEnv(installer="uv") as environment:
    builder = ProjectBuilder.from_isolated_env(environment, ".")
    environment.install(builder.build_system_requires)
    environment.install(builder.get_requires_for_build("editable", settings))
    builder.build("editable", folder, settings)
