import os
import subprocess


def output_of(*command, cwd=None, **variables):
    """Runs a program that must succeed, with more environment variables."""
    environment = os.environ | variables
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
