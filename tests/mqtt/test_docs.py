"""The five commands on the MQTT page give what the page shows."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.test_docs import ROOT, blocks


@pytest.mark.skipif(
    not all(map(shutil.which, ["mosquitto_pub", "sqlite3"])),
    reason="needs mosquitto_pub and sqlite3",
)
def test_from_a_message_to_a_query(broker, tmp_path):
    job, script, shown = (blocks(ROOT / "docs/mqtt.md", it)[0] for it in ("toml", "sh", "text"))
    assert len(script.splitlines()) == 5
    (tmp_path / "sensors.toml").write_text(job.replace("mqtt://localhost:1883", broker.url))
    script = script.replace("mosquitto_pub", f"mosquitto_pub -h 127.0.0.1 -p {broker.port}")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    printed = subprocess.check_output(["sh", "-ec", script], cwd=tmp_path, env=environment)
    assert printed.decode() == shown
