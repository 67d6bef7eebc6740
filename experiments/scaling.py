"""Run the scaling studies of configs/studies, or those named. An interrupted study resumes."""

import sys
from pathlib import Path

from jaxhier.app.cli import main

STUDIES = Path(__file__).parents[1] / "configs" / "studies"

if __name__ == "__main__":
    configs = [STUDIES / f"{name}.toml" for name in sys.argv[1:]] or sorted(STUDIES.glob("*.toml"))
    sys.exit(max(main(["run", str(config)]) for config in configs))
