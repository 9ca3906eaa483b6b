import ctypes
from pathlib import Path

import torch  # noqa: F401  It loads the libraries that the extension links.

answer = ctypes.CDLL(str(next(Path(__file__).parent.glob("extension.*.so")))).answer
