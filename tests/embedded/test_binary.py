import os
import sys

import pytest

from imageloop.embedded.binary import VERSION, temporal_binary


@pytest.mark.skipif(sys.platform == "win32", reason="makes a shell script")
async def test_a_temporal_on_path_is_used_only_when_it_is_named(tmp_path, monkeypatch):
    other = tmp_path / "temporal"
    other.write_text("#!/bin/sh\n")
    other.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    assert VERSION in await temporal_binary()
    assert await temporal_binary("temporal") == await temporal_binary("./temporal") == str(other)
