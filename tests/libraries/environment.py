"""The second environment, which `make test-libraries` fills from requirements.txt."""

import os
from pathlib import Path

LIBRARIES = Path(os.environ.get("GRADSIGHT_LIBRARIES", Path(__file__).parents[2] / ".venv-libraries"))
PYTHON = str(LIBRARIES / "bin" / "python")
