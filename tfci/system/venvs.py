"""The layout of a Python environment on this system."""

from tfci.system.machine import HOST_OS

if HOST_OS == "windows":
    SCRIPTS, PYTHON, PIP_CONFIG = "Scripts", "Scripts/python.exe", "pip.ini"
    SITE_PACKAGES = "Lib/site-packages"
else:
    SCRIPTS, PYTHON, PIP_CONFIG = "bin", "bin/python", "pip.conf"
    SITE_PACKAGES = "lib/*/site-packages"  # A glob.
