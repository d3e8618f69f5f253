"""Prints pip constraints that pin each dependency to the lowest version that setup.cfg allows."""

import configparser
import re

setup = configparser.ConfigParser()
setup.read("setup.cfg")
for name, version in re.findall(r"([\w-]+)(?:\[.*\])?>=(.+)", setup["options"]["install_requires"]):
    print(f"{name}=={version}")
