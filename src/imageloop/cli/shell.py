from imageloop.cli.common import *  # noqa: F403
from imageloop.cli.common import async_command as main  # noqa: F401
