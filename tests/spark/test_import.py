import os
import subprocess
import sys

import pytest


def last_error(code, environment):
    result = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True
    )
    return result.stderr.splitlines()[-1]


def test_without_the_extra():
    error = last_error("import sys; sys.modules['pyspark'] = None; import streamest.spark", None)
    assert error.startswith("ImportError: streamest.spark needs the package")
    assert '".[spark]"' in error


def test_without_java(tmp_path):
    pytest.importorskip("pyspark", reason="the extra `spark` is not installed")
    environment = os.environ | {"PATH": str(tmp_path), "JAVA_HOME": "", "SPARK_REMOTE": ""}
    error = last_error("import streamest.spark", environment)
    assert error.startswith("ImportError: streamest.spark needs Java 17")
