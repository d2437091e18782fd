"""Images that the user attaches."""

import re
from base64 import b64encode
from pathlib import Path

from treadle.core.errors import ConfigError
from treadle.core.events import Image

ImageChoice = Image | Path | str | bytes

# What all three protocols take. Services check the bytes against the type, so a file's name will not do.
_SIGNATURES = {"png": rb"\x89PNG", "jpeg": rb"\xff\xd8\xff", "gif": rb"GIF8", "webp": rb"(?s)RIFF....WEBP"}
_LARGEST = 20_000_000


def load_image(choice: ImageChoice) -> Image:
    if isinstance(choice, Image):
        return choice
    if isinstance(choice, str) and choice.startswith(("https://", "http://", "data:")):
        return Image(choice)
    name, data = ("The image", choice) if isinstance(choice, bytes) else (str(choice), _read(Path(choice)))
    if len(data) > _LARGEST:
        raise ConfigError(f"{name} is larger than {_LARGEST // 1_000_000} MB. Scale it down.")
    for kind, signature in _SIGNATURES.items():
        if re.match(signature, data):
            return Image(f"data:image/{kind};base64,{b64encode(data).decode()}")
    raise ConfigError(f"{name} is not a PNG, JPEG, GIF or WebP image. Convert it to one of those.")


def _read(path: Path) -> bytes:
    try:
        with path.expanduser().open("rb") as file:
            return file.read(_LARGEST + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read the image {path}: {error.strerror}. Check the path.") from None
