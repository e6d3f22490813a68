"""What front ends pass to a workspace, and the settings that they read back."""

from gradsight.engine.reports import Detail
from gradsight.probe.options import DEVICES, ProbeOptions
from gradsight.project.config_file import CONFIG_NAMES
from gradsight.project.settings import Options, Settings

__all__ = ["CONFIG_NAMES", "DEVICES", "Detail", "Options", "ProbeOptions", "Settings"]
